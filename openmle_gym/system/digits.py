"""Print a score with enough digits to tell it from a perfect one."""

import math


def score_text(score: float, digits: int = 5) -> str:
    """Give these significant digits, or near 1 as many more as show `digits` - 2 of what is lacking."""
    if 0 < (lacking := abs(1 - score)) < 0.01:
        digits = min(max(digits, digits - 3 - math.floor(math.log10(lacking))), 15)
    return f"{score:.{digits}g}"
