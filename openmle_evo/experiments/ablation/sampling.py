"""Compare a method with repeated sampling: as many independent drafts as the method's cost would buy."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from openmle_evo.experiments.ablation.cells import Axis, Cell
from openmle_evo.experiments.ablation.pairs import Pair, cost_unit, mean_over_tasks
from openmle_evo.storage.batch import Batch
from openmle_gym.record import Record

FOLDER = "sampling.more"
"""Holds copies of the sampling cells, carried on until they have cost as much as the dearest method."""
GRID = 100

ExtendedCells = Mapping[str, Cell]
"""The copies that were carried on, by folder."""


class Sampling(Record):
    """One arm against repeated sampling at equal cost. Costs are means over the pairs, in `unit`."""

    arm: str
    baseline: str
    unit: Axis
    cost: float
    drafts: float
    """How many that cost buys."""
    short: int
    """Pairs in which sampling had fewer drafts than that."""
    equivalent: float
    """What sampling needs to match the method's mean skill; or, if not `reached`, all that it was given."""
    reached: bool
    efficiency: float
    """`equivalent` over `cost`. Above 1, the method is the cheaper way to its skill."""


def baselines(batch: Batch) -> dict[str, str]:
    """Find, for each arm that has one, an arm that only samples from the same proposers."""
    return {
        name: other
        for name, arm in batch.arms.items()
        for other, sample in batch.arms.items()
        if arm.strategy != sample.strategy == "sample"
        and (arm.models, arm.recipes) == (sample.models, sample.recipes)
    }


def drafts_bought(method: Cell, sample: Cell, unit: Axis, share: float = 1.0) -> int:
    """Count the drafts that a share of the method's cost buys, at the sampling cell's mean price."""
    price = getattr(sample.cost, unit) / sample.cost.nodes
    bought = share * getattr(method.cost, unit) / price if price else sample.cost.nodes
    return max(1, math.floor(bought + 1e-9))


def shortfalls(batch: Batch, pairs: Sequence[Pair]) -> dict[str, int]:
    """Give, by folder, the nodes that a sampling cell needs, where it has fewer."""
    needed: dict[str, int] = {}
    for arm, baseline in baselines(batch).items():
        for pair in pairs:
            sample = pair[baseline]
            drafts = drafts_bought(pair[arm], sample, cost_unit([batch.arms[arm]]))
            if drafts > needed.get(sample.folder, sample.cost.nodes):
                needed[sample.folder] = drafts
    return needed


def matched(method: Cell, sample: Cell, longer: ExtendedCells, unit: Axis, share: float = 1.0) -> float:
    """The skill of the best of the drafts that a share of the method's cost buys."""
    return longer.get(sample.folder, sample).within("nodes", drafts_bought(method, sample, unit, share))


def challenger(method: Cell, sample: Cell, longer: ExtendedCells, unit: Axis) -> float:
    """The method's skill; or, where sampling fell short of its cost, its skill at what sampling did spend."""
    spent = longer.get(sample.folder, sample).cost
    if spent.nodes >= drafts_bought(method, sample, unit):
        return method.best
    return method.within(unit, getattr(spent, unit))


def summarise(pairs: Sequence[Pair], arm: str, baseline: str, longer: ExtendedCells, unit: Axis) -> Sampling:
    """Find what sampling must spend to match the arm's mean skill."""
    bought = [drafts_bought(pair[arm], pair[baseline], unit) for pair in pairs]
    had = [longer.get(pair[baseline].folder, pair[baseline]).cost.nodes for pair in pairs]
    # Past this share of the method's cost, some pair has no more drafts to offer.
    most = min(have / buy for have, buy in zip(had, bought, strict=True))
    target = mean_over_tasks(pairs, [pair[arm].best for pair in pairs])

    def reaches(share: float) -> bool:
        skills = [matched(pair[arm], pair[baseline], longer, unit, share) for pair in pairs]
        return mean_over_tasks(pairs, skills) >= target

    share = next(filter(reaches, (most * step / GRID for step in range(1, GRID + 1))), None)
    cost = fmean(getattr(pair[arm].cost, unit) for pair in pairs)
    return Sampling(
        arm=arm,
        baseline=baseline,
        unit=unit,
        cost=cost,
        drafts=fmean(bought),
        short=sum(have < buy for have, buy in zip(had, bought, strict=True)),
        equivalent=(share or most) * cost,
        reached=share is not None,
        efficiency=share or most,
    )
