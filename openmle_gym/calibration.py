"""A last correction to a blend, whose numbers tend to the middle and whose rare classes miss their rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from openmle_gym.record import Record

Array = NDArray[Any]
TINY = 1e-9


class Calibration(Record):
    """With one shift it is for a number. With one for each class, for the logarithms of their chances."""

    scale: float
    shifts: tuple[float, ...]

    def apply(self, predictions: Array) -> Array:
        if len(self.shifts) == 1:
            return self.scale * predictions + self.shifts[0]
        scores = self.scale * logarithms(predictions) + self.shifts
        chances: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        return chances if predictions.ndim == 2 else chances[:, 1]


def logarithms(chances: Array) -> Array:
    """A column for each class, also where there are two."""
    return np.log((chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])) + TINY)
