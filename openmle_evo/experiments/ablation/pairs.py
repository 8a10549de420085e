"""Cells that share a task and a seed, and the contrasts between their arms."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from statistics import fmean

from openmle_evo.experiments.ablation.cells import Axis, Cell
from openmle_evo.experiments.statistics import Effect, paired
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import Contrast
from openmle_gym.errors import InputError

Pair = dict[str, Cell]
"""By arm."""


def complete(cells: Iterable[Cell], arms: Collection[str]) -> list[Pair]:
    """Group cells into pairs, and keep the tasks and seeds on which every arm has a result."""
    found: dict[tuple[str, int], Pair] = defaultdict(dict)
    for cell in cells:
        found[cell.task, cell.seed][cell.arm] = cell
    for (task, seed), pair in found.items():
        if len({cell.split for cell in pair.values()}) > 1:
            raise InputError(f"The arms split {task} differently at seed {seed}; start again with --folds.")
    return [pair for pair in found.values() if len(pair) == len(arms)]


def effect(pairs: Sequence[Pair], contrast: Contrast, outcome: Callable[[Pair, str], float]) -> Effect:
    """Estimate a contrast's paired effect. `outcome` gives an arm's skill in a pair."""
    sides: dict[int, dict[str, list[float]]] = {1: defaultdict(list), -1: defaultdict(list)}
    for pair in pairs:
        for sign, side in sides.items():
            side[task_of(pair)].append(sum(outcome(pair, arm) for arm in contrast if contrast[arm] == sign))
    return paired(sides[1], sides[-1])


def mean_over_tasks(pairs: Sequence[Pair], values: Sequence[float]) -> float:
    """Average one value per pair. Tasks weigh the same, even where some have fewer seeds finished."""
    seeds = Counter(map(task_of, pairs))
    return fmean(values, [1 / seeds[task_of(pair)] for pair in pairs])


def task_of(pair: Pair) -> str:
    return next(iter(pair.values())).task


def cost_unit(arms: Iterable[Settings]) -> Axis:
    """Choose the unit in which these arms' costs are compared. Only language models spend tokens."""
    return "sandbox_seconds" if any(arm.recipes or not arm.language_models for arm in arms) else "tokens"
