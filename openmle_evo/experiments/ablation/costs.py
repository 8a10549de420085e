"""`ablate --dry-run`: estimate each arm's runs, hours and money. Nothing is sent, run or kept."""

from collections import defaultdict
from collections.abc import Sequence

from openmle_evo.records.search_plan import Estimate
from openmle_evo.search.dry_run.plan import plan_search
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.record import Record

Span = tuple[float, float]


class ArmCost(Record):
    """Totals over an arm's runs, from the lower of a search's two estimates to the higher."""

    arm: str
    runs: int
    hours: Span
    """Of the whole pool of workers."""
    tokens: Span
    dollars: Span | None
    """None if one of its language models has no price."""


def estimate(batch: Batch, cluster: Cluster) -> list[ArmCost]:
    """Plan each arm's first seed on each task, which stands for the other seeds."""
    found: dict[str, list[tuple[Estimate, Estimate]]] = defaultdict(list)
    for spec in batch.orders:
        if spec.seed == batch.settings.seed:
            plan = plan_search(batch, spec, cluster)
            found[spec.arm] += [(plan.quick, plan.slow)] * batch.settings.seeds
    hour = 3600 * min(batch.settings.parallel, len(batch.orders))
    return [
        ArmCost(
            arm=arm,
            runs=len(runs),
            hours=_total([[one.seconds / hour for one in run] for run in runs]),
            tokens=_total([[one.tokens for one in run] for run in runs]),
            dollars=None
            if batch.arms[arm].language_models and runs[0][0].dollars is None
            else _total([[one.dollars or 0 for one in run] for run in runs]),
        )
        for arm, runs in found.items()
    ]


def _total(runs: Sequence[Sequence[float]]) -> Span:
    return sum(map(min, runs)), sum(map(max, runs))
