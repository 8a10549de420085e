"""Score a model's stated chances that its Improve beats the parent, and choose a `--skip-below` threshold."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from statistics import fmean

from openmle_evo.experiments.revisions.transitions import RAN, History
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_gym.record import Record

FEWEST = 10
"""A threshold that accepts fewer programs than this owes its low risk to luck."""

Forecast = tuple[float, bool]
"""The stated chance, and whether the program then beat its parent."""


class Cut(Record):
    """What comes of running only the programs whose stated chance is at least `threshold`."""

    threshold: float
    accepted: int
    coverage: float
    risk: float | None
    """The share of the accepted that did not beat their parent."""
    gains_kept: float | None


class ForecastQuality(Record):
    """How good the stated chances were: their Brier score, and a risk-coverage curve."""

    count: int
    success_rate: float
    brier: float
    brier_of_base_rate: float
    """What always stating `success_rate` would score. Forecasts are of use only if they score lower."""
    curve: tuple[Cut, ...]
    """Risk against coverage, at every stated chance, highest first."""


class Forecasts(Record):
    """The assessment. `threshold` depends on the development runs alone, and is None if none qualifies."""

    development: ForecastQuality
    max_risk: float
    threshold: Cut | None
    final: ForecastQuality | None
    on_final: Cut | None


def refuse_shared_data(development: Sequence[History], final: Sequence[History]) -> None:
    sketch = cache(Sketch.of_run)
    for one, other in product(development, final):
        if sketch(one.folder).shares_data(sketch(other.folder)):
            raise InputError(
                f"{one.folder} and {other.folder} share data; --final needs runs on other tasks."
            )


def assess(development: Sequence[History], final: Sequence[History], max_risk: float) -> Forecasts | None:
    """Chooses the threshold that runs the most programs within `max_risk`. None if no chance was stated."""
    stated, held_out = _forecasts(development), _forecasts(final)
    if final and not (stated and held_out):
        raise InputError("Both sets of runs need stated chances: search with a model and --forecast.")
    if not stated:
        return None
    quality = _quality(stated)
    fit = [cut for cut in quality.curve if cut.accepted >= FEWEST and (cut.risk or 0) <= max_risk]
    frozen = fit[-1] if fit else None
    return Forecasts(
        development=quality,
        max_risk=max_risk,
        threshold=frozen,
        final=_quality(held_out) if final else None,
        on_final=_cut(Counter(held_out), frozen.threshold) if final and frozen else None,
    )


def _forecasts(histories: Sequence[History]) -> list[Forecast]:
    return [
        (node.chance, (node.gain or 0) > 0)
        for history in histories
        for node in history.nodes.values()
        if node.chance is not None and node.status in RAN and history.nodes[node.parents[0]].score is not None
    ]


def _quality(forecasts: Sequence[Forecast]) -> ForecastQuality:
    rate, counts = fmean(won for _, won in forecasts), Counter(forecasts)
    return ForecastQuality(
        count=len(forecasts),
        success_rate=rate,
        brier=fmean((chance - won) ** 2 for chance, won in forecasts),
        brier_of_base_rate=rate * (1 - rate),
        curve=tuple(
            _cut(counts, chance) for chance in sorted({chance for chance, _ in counts}, reverse=True)
        ),
    )


def _cut(counts: Counter[Forecast], threshold: float) -> Cut:
    accepted = sum(count for (chance, _), count in counts.items() if chance >= threshold)
    kept = sum(count for (chance, won), count in counts.items() if won and chance >= threshold)
    gains = sum(count for (_, won), count in counts.items() if won)
    return Cut(
        threshold=threshold,
        accepted=accepted,
        coverage=accepted / counts.total(),
        risk=(accepted - kept) / accepted if accepted else None,
        gains_kept=kept / gains if gains else None,
    )
