"""Folds and time limits that suit a task's size and the budget."""

from openmle_evo.records.node import Node
from openmle_gym.task import Task

HEAVY = 10.0
LONGEST_UNBUDGETED = 1800.0


def typical_seconds(task: Task) -> float:
    """A rough guess at one execution of an ordinary program on one core."""
    per_row = {"text": 1e-4, "image": 2e-2, "audio": 2e-2, "file": 2e-3}
    row = sum(per_row.get(column.type, 5e-6) for column in task.columns)
    return float(task.rows * row * max(len(task.classes) - 1, len(task.targets)) ** 0.5)


def folds(task: Task, core_seconds: float | None) -> int:
    """As many as still leave time for a dozen candidates. One part of a large table is exact enough."""
    affordable = (core_seconds or 3600) / (12 * typical_seconds(task) + 1e-9)
    if task.rows > 200_000 or affordable < 3:
        return 1
    return 5 if affordable >= 5 else 3


def timeout(task: Task, folds: int, budget: float | None) -> float:
    """Ample for the task, yet no one candidate can take most of the run."""
    share = budget / (3 + folds) if budget else LONGEST_UNBUDGETED
    return round(max(10.0, min(share, 300 + 300 * typical_seconds(task))))


def refit_seconds(node: Node, folds: int, times: float) -> float:
    """About how long its program takes on so many times the rows of a fold."""
    return float(node.seconds / folds * times**1.2)
