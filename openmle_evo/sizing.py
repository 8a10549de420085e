"""The fidelity at which candidates compete, and their time limits, from the budget and what is measured."""

from openmle_evo.records.node import Node
from openmle_gym.task import Task

LONGEST_UNBUDGETED = 1800.0
"""With no budget in time: an execution's limit, and the budget that `fit_seconds` is worked out for."""
FOLDS = 5
ENOUGH_HELD_OUT, ENOUGH_CELLS = 20_000, 4_000_000
"""Folds are added until about this many rows are held out, or this many values are predicted."""
FEWEST_HELD_OUT = 1000
"""A score on fewer values is too noisy to choose by, so more folds are worth even a slow program's time."""
MODEL_SECONDS = 10.0
"""What a language model's program is assumed to take on a fold, if a baseline is the first to be timed."""
SCALABLE_SHARE = 0.75
FEWEST_SEARCH_ROWS = 250_000
CELLS_A_SECOND = 500_000
"""Candidates get about as many cells as a quick model can fit in their `seconds`."""
BYTES_A_CELL = 100
"""The memory that a program is assumed to need, with its copies and features."""
GROWTH = 1.2
"""A fit's time is assumed to grow as this power of its rows."""


def fit_seconds(budget: float | None, workers: float, timeout: float | None = None) -> float:
    """Choose the `seconds` at which candidates compete. More budget buys longer fits, and more."""
    usual = max(1.0, 0.075 * (budget * workers**0.25 if budget else LONGEST_UNBUDGETED) ** 0.8)
    return float(round(min(usual, timeout / 3) if timeout else usual, 2))


def timeout(fit_seconds: float, budget: float | None) -> float:
    """Choose an execution's time limit: ample, yet no candidate can take most of the run."""
    return round(max(10.0, 6 * fit_seconds, 0 if budget else LONGEST_UNBUDGETED))


def prepare_seconds(timeout: float, budget: float | None) -> float:
    """Choose the time limit of a `prepare_NAME`. It is paid once, so it may be long."""
    return round(max(timeout, budget / 3 if budget else 2 * timeout))


def used_its_time(seconds: float, fit_seconds: float) -> bool:
    """Whether a fit of this length seems to have been held back by the `seconds` that it was told."""
    return seconds >= SCALABLE_SHARE * fit_seconds


def most_folds(task: Task) -> int:
    """Choose 5, 3 or 1 folds, as many as still make a score more precise."""
    fold = task.forecast.count * task.forecast.horizon if task.forecast else 0.9 * task.rows / FOLDS
    needed = min(ENOUGH_HELD_OUT / fold, ENOUGH_CELLS / (fold * task.predicted_cells))
    return FOLDS if needed > 2.5 else 3 if needed > 1 else 1


def affordable_folds(seconds: float, fit_seconds: float, values: int) -> int:
    """Choose 5, 3 or 1 folds, from the first working program's seconds on a fold of so many values."""
    if seconds < fit_seconds / 2:
        return FOLDS
    too_noisy = values < FEWEST_HELD_OUT and seconds < 2 * fit_seconds
    return 3 if too_noisy or not used_its_time(seconds, fit_seconds) else 1


def search_rows(task: Task, rows: int, fit_seconds: float, memory: int) -> int:
    """Choose how many of a fold's training rows the candidates get: all, unless that saves half."""
    most = max(FEWEST_SEARCH_ROWS, int(CELLS_A_SECOND * fit_seconds / len(task.columns)))
    return min(rows if rows < 2 * most else most, rows_in_memory(task, memory))


def is_sample(task: Task, rows: int) -> bool:
    """Whether a fold with so many training rows has only a small sample of the task's."""
    return rows >= FEWEST_SEARCH_ROWS and 2 * rows < task.rows


def rows_in_memory(task: Task, memory: int) -> int:
    """Estimate the most training rows that a program has memory for. A smaller table is never cut."""
    return max(4 * FEWEST_SEARCH_ROWS, memory // (BYTES_A_CELL * (len(task.columns) + 2)))


def staging_seconds(task: Task, rows: int) -> float:
    """Estimate the time to write these rows out for a program, and to read them in."""
    return rows * len(task.columns) * 2e-7


def refit_seconds(node: Node, folds: int, times: float) -> float:
    """Estimate how long the node's program takes on `times` as many rows as a fold has."""
    return float((node.per_fold.total or node.seconds / folds) * times**GROWTH)
