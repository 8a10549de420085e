"""Count how often each operator turns a bad program into a good one, and a good one into a bad one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

from openmle_evo.journal import Journal
from openmle_evo.records.node import FAILURES, Node
from openmle_evo.storage.batch import runs_in
from openmle_gym.record import Record
from openmle_gym.task import Task

Standard = Literal["works", "above_median"]
"""What makes a program good: that it ran without failing, or that it beat its run's median score."""

RAN = FAILURES | {"ok", "stopped"}


@dataclass(frozen=True)
class History:
    """One run's nodes."""

    folder: Path
    task: Task
    nodes: dict[int, Node]


class Transitions(Record):
    """One operator's counts by one standard. A rate is None if no revision began in the state it is over."""

    operator: str
    standard: Standard
    bad_to_good: int
    good_to_bad: int
    stays_good: int
    stays_bad: int
    not_run: int
    """Replies with no program, repeats and the like, which changed nothing."""
    repair_rate: float | None
    damage_rate: float | None
    net_change: float | None


def read(paths: Sequence[Path]) -> list[History]:
    """Read the nodes of these runs. A path may also be a folder that stands for all its runs."""
    histories = []
    for run in runs_in(paths):
        with Journal.read(run) as journal:
            histories.append(History(run, journal.task, {node.id: node for node in journal.nodes()}))
    return histories


def transitions(histories: Sequence[History]) -> list[Transitions]:
    """Count transitions by standard and operator. A crossover begins from good if either parent is good."""
    counts: dict[tuple[Standard, str], Counter[tuple[bool, bool] | None]] = defaultdict(Counter)
    for history in histories:
        for standard, good in _standards(history):
            for node in history.nodes.values():
                if node.parents:
                    before = any(good(history.nodes[parent]) for parent in node.parents)
                    operator = "tune" if node.proposer == "tuner" else node.operator
                    counts[standard, operator][(before, good(node)) if node.status in RAN else None] += 1
    keys = sorted(counts, key=lambda key: (key[0] != "works", key[1]))
    return [_transitions(*key, counts[key]) for key in keys]


def _standards(history: History) -> Iterator[tuple[Standard, Callable[[Node], bool]]]:
    yield "works", lambda node: node.status in RAN - FAILURES
    fitness = {n.id: history.task.fitness(n.score) for n in history.nodes.values() if n.score is not None}
    bar = median(fitness.values() or [0.0])
    yield "above_median", lambda node: fitness.get(node.id, bar) > bar


def _transitions(standard: Standard, operator: str, counts: Counter[tuple[bool, bool] | None]) -> Transitions:
    repaired, broken = counts[False, True], counts[True, False]
    bad, good = repaired + counts[False, False], broken + counts[True, True]
    return Transitions(
        operator=operator,
        standard=standard,
        bad_to_good=repaired,
        good_to_bad=broken,
        stays_good=good - broken,
        stays_bad=bad - repaired,
        not_run=counts[None],
        repair_rate=repaired / bad if bad else None,
        damage_rate=broken / good if good else None,
        net_change=(repaired - broken) / (bad + good) if bad + good else None,
    )
