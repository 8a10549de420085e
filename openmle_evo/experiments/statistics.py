"""Whether one arm beats another, judged on pairs of outcomes that share a task and a seed."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from openmle_gym.record import Record

ALPHA = 0.05
POWER = 0.8
FEWEST = 3  # pairs; two say next to nothing about their own spread
MANY = 30  # pairs; with fewer, the percentile bootstrap is too narrow
RESAMPLES = 9999
TIE = 1e-9  # a smaller difference is rounding
HOPELESS = 10_000  # pairs

Outcomes = Mapping[str, Sequence[float]]  # by task, one for each seed; more is better
Verdict = Literal["better", "worse", "identical", "inconclusive"]


class Effect(Record):
    """The mean of treated minus control, with a 95% interval unless there are too few pairs for one."""

    difference: float
    over: Literal["tasks", "seeds"]  # an effect over seeds holds for its one task only
    wins: int
    ties: int
    losses: int
    method: Literal["t", "bootstrap"] | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None  # two-sided
    adjusted: float | None = None  # p after Holm's correction, if the effect is one of a family
    verdict: Verdict = "inconclusive"
    needed: int | None = None  # further pairs that would settle it; None if settled, or if no number would

    @property
    def pairs(self) -> int:
        return self.wins + self.ties + self.losses

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:+.4f}, {self.high:+.4f}]"
        return f"{self.difference:+.4f}{interval} over {self.pairs} {self.over}: {self.conclusion}"

    @property
    def conclusion(self) -> str:
        if self.needed is None:
            return self.verdict
        roughly = "at least" if self.p is None else "about"
        return f"{self.verdict}, needs {roughly} {self.needed} more {self.over}"


def paired(treated: Outcomes, control: Outcomes) -> Effect:
    """Compare two arms that ran the same tasks and, in the same order, the same seeds.

    A task's seeds are not independent evidence about other tasks, so they are averaged and each task is one
    pair. Only where there is a single task are its seeds the pairs.
    """
    if not treated or treated.keys() != control.keys():
        raise ValueError("paired outcomes must cover the same tasks, and at least one")
    differences = [
        [a - b for a, b in zip(treated[task], control[task], strict=True)] for task in sorted(treated)
    ]
    if len(differences) == 1:
        return _effect(np.array(differences[0]), "seeds")
    return _effect(np.array([np.mean(seeds) for seeds in differences]), "tasks")


def holm(family: Sequence[Effect]) -> list[Effect]:
    """The same effects, with verdicts that allow for having asked several questions at once."""
    tested = {place: effect.p for place, effect in enumerate(family) if effect.p is not None}
    effects = list(family)
    adjusted = 0.0
    for rank, place in enumerate(sorted(tested, key=tested.__getitem__)):
        adjusted = min(1.0, max(adjusted, (len(tested) - rank) * tested[place]))
        effects[place] = _concluded(effects[place].model_copy(update={"adjusted": adjusted}), len(tested))
    return effects


def _effect(differences: NDArray[np.float64], over: Literal["tasks", "seeds"]) -> Effect:
    if not len(differences) or not np.isfinite(differences).all():
        raise ValueError("every pair needs a finite outcome in both arms")
    differences = np.where(np.abs(differences) < TIE, 0.0, differences)
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    counted = Effect(
        difference=float(differences.mean()),
        over=over,
        wins=wins,
        ties=len(differences) - wins - losses,
        losses=losses,
    )
    if len(differences) < FEWEST:
        return counted.model_copy(update={"needed": FEWEST - len(differences)})
    method, test = ("t", _student) if len(differences) < MANY else ("bootstrap", _bootstrap)
    low, high, p = map(float, test(differences) if np.ptp(differences) > TIE else _signs(differences))
    return _concluded(counted.model_copy(update={"method": method, "low": low, "high": high, "p": p}), 1)


def _student(differences: NDArray[np.float64]) -> tuple[float, float, float]:
    test = stats.ttest_1samp(differences, 0.0)
    low, high = test.confidence_interval(1 - ALPHA)
    return low, high, test.pvalue


def _bootstrap(differences: NDArray[np.float64]) -> tuple[float, float, float]:
    """The percentile interval, with its tails moved out by as much as the t interval exceeds the normal one.

    Without that (Hesterberg's expansion) it calls equal arms different too often, even at 50 pairs.
    """
    student, shrinkage = stats.t(len(differences) - 1), math.sqrt(1 - 1 / len(differences))
    level = 1 - 2 * stats.norm.sf(student.isf(ALPHA / 2) / shrinkage)
    test = stats.bootstrap(
        (differences,), np.mean, n_resamples=RESAMPLES, confidence_level=level, method="percentile", rng=0
    )
    low, high = test.confidence_interval
    tail = min((test.bootstrap_distribution <= 0).mean(), (test.bootstrap_distribution >= 0).mean())
    return low, high, np.clip(2 * student.sf(stats.norm.isf(tail) * shrinkage), 1 / RESAMPLES, 1)


def _signs(differences: NDArray[np.float64]) -> tuple[float, float, float]:
    """A sign test, for differences that are all equal and so have no spread to test against."""
    return (
        differences[0],
        differences[0],
        stats.binomtest(len(differences), len(differences)).pvalue if differences[0] else 1.0,
    )


def _concluded(effect: Effect, questions: int) -> Effect:
    p = effect.p if effect.adjusted is None else effect.adjusted
    verdict: Verdict = "inconclusive"
    if effect.ties == effect.pairs:
        verdict = "identical"
    elif p is not None and p < ALPHA:
        verdict = "better" if effect.difference > 0 else "worse"
    needed = _needed(effect, ALPHA / questions) if verdict == "inconclusive" else None
    return effect.model_copy(update={"verdict": verdict, "needed": needed})


def _needed(effect: Effect, alpha: float) -> int | None:
    """How many more pairs would find an effect of the size and spread seen, four times in five."""
    assert effect.low is not None and effect.high is not None
    pairs = effect.pairs
    spread = (effect.high - effect.low) / 2 / stats.t.isf(ALPHA / 2, pairs - 1) * math.sqrt(pairs)
    if not spread:
        return max(1, math.ceil(math.log2(2 / alpha)) - pairs)
    # Guenther's approximation to the t test's sample size, which needs no root finding and cannot fail.
    level, power = stats.norm.isf(alpha / 2), stats.norm.ppf(POWER)
    size = abs(effect.difference) / spread
    if size * math.sqrt(HOPELESS) < level + power:
        return None
    return max(1, math.ceil(float(((level + power) / size) ** 2 + level**2 / 2)) - pairs)
