"""An ablation's findings, as data."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import Field, JsonValue

from openmle_evo.experiments.ablation import mechanisms, sampling
from openmle_evo.experiments.ablation.cells import Axis, Cell
from openmle_evo.experiments.ablation.design import against
from openmle_evo.experiments.ablation.pairs import Pair, cost_unit, effect, mean_over_tasks, task_of
from openmle_evo.experiments.ablation.sampling import ExtendedCells, Sampling
from openmle_evo.experiments.statistics import Effect, holm
from openmle_evo.settings.policy import Policy
from openmle_evo.settings.search import Budgets
from openmle_evo.storage.batch import Batch, Contrast
from openmle_gym.record import Record

Measure = Literal["best", "ensemble", "equal_cost", "matched_sampling"]
ArmSkill = Callable[[Pair, str], float]


class ArmSummary(Record):
    """One arm's results. Skills are means over tasks, costs are means over cells, and `fired` is summed.

    An arm is `degenerate` if a mechanism under test never fired in it.
    """

    name: str
    best: float
    ensemble: float
    failures: int
    nodes: float
    tokens: float
    completion_tokens: float
    sandbox_seconds: float
    fired: dict[str, int]
    under_test: tuple[str, ...]
    degenerate: bool
    dollars: float = 0.0
    medals: int = 0
    proposers: tuple[str, ...] = ()
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Its budgets, and how it departs from the default way of choosing moves."""


class Comparison(Record):
    """One contrast by one measure. It has no `effect` if it involves a degenerate arm."""

    contrast: str
    measure: Measure
    unit: Axis | None
    """Of the cost that was made equal."""
    effect: Effect | None
    by_task: dict[str, Effect]
    """Over each task's seeds, and not corrected for their number."""


class Report(Record):
    """The findings on the tasks and seeds that every arm finished. `missing` says why other cells did not."""

    format: int = 1
    tasks: tuple[str, ...]
    pairs: int
    arms: tuple[ArmSummary, ...]
    comparisons: tuple[Comparison, ...]
    sampling: tuple[Sampling, ...]
    missing: dict[str, str]
    cells: tuple[Cell, ...]


def report(batch: Batch, pairs: Sequence[Pair], longer: ExtendedCells, missing: Mapping[str, str]) -> Report:
    """Summarise the arms, and estimate each contrast with Holm's correction."""
    arms = [_arm(name, batch, pairs) for name in batch.arms]
    degenerate = {arm.name for arm in arms if arm.degenerate}
    tasks = {
        task: [pair for pair in pairs if task_of(pair) == task] for task in dict.fromkeys(map(task_of, pairs))
    }
    comparisons = []
    for name, contrast, measure, outcome in _questions(batch, longer):
        informative = degenerate.isdisjoint(contrast)
        costed = measure in ("equal_cost", "matched_sampling")
        comparisons.append(
            Comparison(
                contrast=name,
                measure=measure,
                unit=cost_unit(batch.arms[arm] for arm in contrast) if costed else None,
                effect=effect(pairs, contrast, outcome) if informative else None,
                by_task={task: effect(own, contrast, outcome) for task, own in tasks.items() if informative},
            )
        )
    corrected = iter(holm([one.effect for one in comparisons if one.effect]))
    return Report(
        tasks=tuple(tasks),
        pairs=len(pairs),
        arms=tuple(arms),
        comparisons=tuple(
            one.model_copy(update={"effect": one.effect and next(corrected)}) for one in comparisons
        ),
        sampling=tuple(
            sampling.summarise(pairs, arm, baseline, longer, cost_unit([batch.arms[arm]]))
            for arm, baseline in sampling.baselines(batch).items()
            if arm not in degenerate
        ),
        missing=dict(missing),
        cells=tuple(cell for pair in pairs for cell in pair.values()),
    )


def _questions(batch: Batch, longer: ExtendedCells) -> Iterator[tuple[str, Contrast, Measure, ArmSkill]]:
    matched = {f"{arm} vs {baseline}": (arm, baseline) for arm, baseline in sampling.baselines(batch).items()}
    for name in batch.contrasts | matched:
        if contrast := batch.contrasts.get(name):
            yield name, contrast, "best", lambda pair, arm: pair[arm].best
            yield name, contrast, "ensemble", lambda pair, arm: pair[arm].ensemble
        if name in matched:
            method, baseline = matched[name]
            unit = cost_unit([batch.arms[method]])
            outcome = partial(_matched, method, baseline, longer, unit)
            yield name, against(method, baseline), "matched_sampling", outcome
        elif contrast:
            unit = cost_unit(batch.arms[arm] for arm in contrast)
            yield name, contrast, "equal_cost", partial(_at_equal_cost, contrast, unit)


def _at_equal_cost(contrast: Contrast, unit: Axis, pair: Pair, arm: str) -> float:
    """Give the arm's skill had it stopped at what the cheapest arm spent in all."""
    return pair[arm].within(unit, min(getattr(pair[other].cost, unit) for other in contrast))


def _matched(method: str, baseline: str, longer: ExtendedCells, unit: Axis, pair: Pair, arm: str) -> float:
    if arm == method:
        return sampling.challenger(pair[method], pair[baseline], longer, unit)
    return sampling.matched(pair[method], pair[baseline], longer, unit)


def _arm(name: str, batch: Batch, pairs: Sequence[Pair]) -> ArmSummary:
    cells = [pair[name] for pair in pairs]
    fired = sum((Counter(cell.fired) for cell in cells), Counter[str]())
    under_test = mechanisms.under_test(batch.arms[name], batch.arms.values())
    settings = batch.settings_for(next(spec for spec in batch.orders if spec.arm == name))
    shown = {*Budgets.model_fields, *Policy.model_fields, "strategy", "folds", "turns", "ensemble"} - {
        "templates"
    }
    return ArmSummary(
        name=name,
        best=mean_over_tasks(pairs, [cell.best for cell in cells]),
        ensemble=mean_over_tasks(pairs, [cell.ensemble for cell in cells]),
        failures=sum(not cell.steps for cell in cells),
        nodes=fmean(cell.cost.nodes for cell in cells),
        tokens=fmean(cell.cost.tokens for cell in cells),
        completion_tokens=fmean(cell.completion_tokens for cell in cells),
        sandbox_seconds=fmean(cell.cost.sandbox_seconds for cell in cells),
        fired=dict.fromkeys(under_test, 0) | fired,
        dollars=fmean(cell.dollars for cell in cells),
        medals=sum(cell.medal is not None for cell in cells),
        proposers=(
            *(model.name for model in settings.models),
            *["recipes"] * settings.recipes,
            *(Path(own).name for own in settings.proposers),
        ),
        settings=settings.model_dump(mode="json", include=shown, exclude_defaults=True),
        under_test=tuple(under_test),
        degenerate=not all(fired[key] for key in under_test),
    )
