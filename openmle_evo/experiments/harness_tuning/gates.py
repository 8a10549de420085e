"""The acceptance rules: how many edits a round may make, and what a change must show to be kept."""

import math
from collections.abc import Sequence
from statistics import variance

MOST_EDITS, FEWEST_EDITS = 4, 1
FREE_GROWTH, GROWTH_PER_GAIN = 0.10, 44.5
NOVELTY = 0.05
"""The growth in cost that a new structure is worth, where it brings no clear gain."""
DEVIATIONS = 2
STALL = 3
ROUNDING = 1e-9


def edit_budget(round: int, rounds: int) -> int:
    """Give the edits allowed in a round. They fall along a cosine, from the most to the fewest."""
    share = (1 + math.cos(math.pi * (round - 1) / max(rounds - 1, 1))) / 2
    return math.ceil(FEWEST_EDITS + (MOST_EDITS - FEWEST_EDITS) * share - ROUNDING)


def tolerance(repeats: Sequence[Sequence[float]]) -> float:
    """Estimate how far apart two repeats' means may lie by chance. Each repeat has a value for each run.

    Runs are independent, so their variances add up, which takes far fewer repeats than the means' own would.
    """
    runs = list(zip(*repeats, strict=True))
    return DEVIATIONS * math.sqrt(2 * sum(map(variance, runs))) / len(runs)


def growth(cost: float, before: float, tolerance: float) -> float:
    """Give the relative change in cost, or 0 if it is within `tolerance`, which is also relative."""
    change = cost / before - 1 if before else 0.0
    return change if abs(change) > tolerance else 0.0


def above_floor(score: float, best: float, tolerance: float) -> bool:
    """Whether a score is within the noise of the best ever accepted, so that small losses cannot add up."""
    return score >= best - tolerance - ROUNDING


def earns_its_cost(gain: float, growth: float) -> bool:
    """Whether a gain beyond the noise justifies the growth in cost."""
    return growth <= FREE_GROWTH + GROWTH_PER_GAIN * gain + ROUNDING


def pays_otherwise(growth: float, novelty: int) -> bool:
    """Whether a change with no clear gain is cheaper, or switches on a new structure."""
    return NOVELTY * novelty - growth > 0


def stalled(scores: Sequence[float], tolerance: float) -> bool:
    """Whether the last rounds gained nothing. `scores` are the incumbent's, at the start and after each."""
    return len(scores) > STALL and scores[-1] - scores[-1 - STALL] <= tolerance
