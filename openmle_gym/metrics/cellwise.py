"""Metrics for an array in each row. Each takes two totals from every row, and scores their ratio."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from openmle_gym.errors import Unscorable
from openmle_gym.predictions.cells import Array, fit
from openmle_gym.task import Task


@dataclass(frozen=True)
class CellMetric:
    """Scores `(sum of parts / sum of wholes) ** power`, or with `per_row` the mean of the rows' own ratios.

    The totals are all that a resample of the rows needs, so a bootstrap reads the cells only once.
    """

    of_row: Callable[[Array, Array], tuple[float, float]]
    power: float = 1.0
    per_row: bool = False

    def __call__(self, task: Task, y_true: Array, predictions: Array, weights: Array | None) -> float:
        return self.score(self.totals(y_true, predictions), weights)

    def totals(self, y_true: Array, predictions: Array) -> Array:
        """Return each row's part and whole."""
        totals = np.empty((len(y_true), 2))
        for row, (answer, predicted) in enumerate(zip(y_true, predictions, strict=True)):
            if not fit(answer, predicted):
                raise Unscorable(f"an array has shape {predicted.shape}, but must have {answer.shape}")
            totals[row] = self.of_row(answer, predicted)
        return totals

    def score(self, totals: Array, weights: Array | None) -> float:
        if self.per_row:
            return float(np.average(_ratio(*totals.T), weights=weights))
        return float(_ratio(*np.average(totals, 0, weights)) ** self.power)


def _ratio(part: Array, whole: Array) -> Array:
    """Divide. Only an empty mask that is predicted empty has a whole of 0, and that is a perfect match."""
    return np.divide(part, whole, out=np.ones_like(part), where=whole > 0)


def squared_error(answer: Array, predicted: Array) -> tuple[float, float]:
    errors = np.subtract(answer, predicted, dtype=float)
    return np.square(errors, out=errors).sum(), answer.size


def absolute_error(answer: Array, predicted: Array) -> tuple[float, float]:
    errors = np.subtract(answer, predicted, dtype=float)
    return np.abs(errors, out=errors).sum(), answer.size


def dice(mask: Array, predicted: Array) -> tuple[float, float]:
    both, either = iou(mask, predicted)
    return 2 * both, both + either


def iou(mask: Array, predicted: Array) -> tuple[float, float]:
    inside = predicted > 0.5
    return float(np.count_nonzero(mask & inside)), float(np.count_nonzero(mask | inside))
