"""Folds and time limits that suit a task's size and the budget."""

from openmle_evo.records.node import Node
from openmle_gym.task import Task

HEAVY = 10.0
"""The `typical_seconds` above which a program is first tried on a sample."""
LONGEST_UNBUDGETED = 1800.0


def typical_seconds(task: Task) -> float:
    """Estimate roughly how long one execution of an ordinary program takes on one core."""
    per_row = {"text": 1e-4, "image": 2e-2, "audio": 2e-2, "file": 2e-3}
    row = sum(per_row.get(column.type, 5e-6) for column in task.columns)
    return float(task.rows * row * max(len(task.classes) - 1, len(task.targets)) ** 0.5)


def folds(task: Task, core_seconds: float | None) -> int:
    """Choose 5, 3 or 1 folds: as many as leave time for a dozen candidates. A large table needs only one."""
    affordable = (core_seconds or 3600) / (12 * typical_seconds(task) + 1e-9)
    if task.rows > 200_000 or affordable < 3:
        return 1
    return 5 if affordable >= 5 else 3


def timeout(task: Task, folds: int, budget: float | None) -> float:
    """Choose an execution's time limit: ample for the task, yet no candidate can take most of the run."""
    share = budget / (3 + folds) if budget else LONGEST_UNBUDGETED
    return round(max(10.0, min(share, 300 + 300 * typical_seconds(task))))


def refit_seconds(node: Node, folds: int, times: float) -> float:
    """Estimate how long the node's program takes on `times` as many rows as a fold has."""
    return float(node.seconds / folds * times**1.2)
