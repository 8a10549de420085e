"""How much a round may change, and what a change must show to be kept. Pure functions."""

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
    """Falls along a cosine, from the most in round 1 to the fewest in the last."""
    share = (1 + math.cos(math.pi * (round - 1) / max(rounds - 1, 1))) / 2
    return math.ceil(FEWEST_EDITS + (MOST_EDITS - FEWEST_EDITS) * share - ROUNDING)


def tolerance(repeats: Sequence[Sequence[float]]) -> float:
    """How far apart the means of two repeats may lie by chance. Each repeat has a value for each run.

    Runs are independent, so their variances add up, which takes far fewer repeats than the means' own would.
    """
    runs = list(zip(*repeats, strict=True))
    return DEVIATIONS * math.sqrt(2 * sum(map(variance, runs))) / len(runs)


def growth(cost: float, before: float, tolerance: float) -> float:
    """Relative, like its tolerance. A change within the noise counts as none."""
    change = cost / before - 1 if before else 0.0
    return change if abs(change) > tolerance else 0.0


def above_floor(score: float, best: float, tolerance: float) -> bool:
    """The floor hangs from the best score ever accepted, so that small losses cannot add up."""
    return score >= best - tolerance - ROUNDING


def earns_its_cost(gain: float, growth: float) -> bool:
    """The rule for a gain beyond the noise."""
    return growth <= FREE_GROWTH + GROWTH_PER_GAIN * gain + ROUNDING


def pays_otherwise(growth: float, novelty: int) -> bool:
    """The rule for any other: it must be cheaper, or bring in a kind of structure that is new."""
    return NOVELTY * novelty - growth > 0


def stalled(scores: Sequence[float], tolerance: float) -> bool:
    """`scores` are the incumbent's, at the start and after each round."""
    return len(scores) > STALL and scores[-1] - scores[-1 - STALL] <= tolerance
