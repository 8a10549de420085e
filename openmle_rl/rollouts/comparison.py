"""Compare programs by what they predicted for the same held-out rows."""

import re
from dataclasses import dataclass

import numpy as np

from openmle_evo.ensemble.selection import clearly_behind, error
from openmle_evo.search import static_checks
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split

MARGIN = 3.0
"""Standard errors of the paired difference. Each of a group's samples is a chance to be lucky."""
LEAST_GAIN = 0.001
"""A share of the rival's error. A nudge of every prediction can be significant, and yet worth nothing."""
SEED = re.compile(r"((?:seed|random_?state|default_rng)\w*[\"']?\s*[=(:]\s*)\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Scored:
    """A working program, with its out-of-fold predictions and their score."""

    code: str
    predictions: Predictions
    score: float


class Comparison:
    """Tells copies and noise from gains, on one set of folds."""

    def __init__(self, validation: CrossValidation) -> None:
        self._validation, self._dataset, self._rows = validation, validation.dataset, validation.held_out
        sizes = [len(fold.query) for fold in validation.plan.folds]
        self._folds = np.split(np.arange(len(self._rows)), np.cumsum(sizes)[:-1])

    def constant(self) -> Scored:
        """The best constant guess."""
        guess = self._dataset.constant(Split(self._rows, self._rows))
        return Scored("", guess, self._dataset.score(self._rows, guess))

    def is_constant(self, own: Scored) -> bool:
        """Whether it gives one answer within each fold. A guess such as the mean varies by fold."""
        return all(
            _same(own.predictions[fold], own.predictions[fold[:1].repeat(len(fold))]) for fold in self._folds
        )

    def is_copy(self, own: Scored, other: Scored) -> bool:
        """Whether it predicts what `other` does, or is the same program with other seeds."""
        return _same(self._decided(own), self._decided(other)) or _unseeded(own) == _unseeded(other)

    def beats(self, own: Scored, other: Scored) -> bool:
        """Whether it is ahead of `other` by more than the noise, and behind on no fold."""
        dataset, rows = self._dataset, self._rows
        if dataset.task.fitness(own.score - other.score) <= LEAST_GAIN * error(dataset, rows, other.score):
            return False
        both = self._decided(own), self._decided(other)
        for fold in self._folds:
            first, second = (self._validation.try_score(rows[fold], each[fold]) for each in both)
            if first is not None and second is not None and dataset.task.fitness(first - second) < 0:
                return False
        return clearly_behind(dataset, rows, both[1], both[0], MARGIN)

    def _decided(self, scored: Scored) -> Predictions:
        return self._dataset.decided(self._rows, scored.predictions)


def _same(one: Predictions, other: Predictions) -> bool:
    """Whether predictions are equal, but for rounding."""
    if one.shape != other.shape:
        return False
    if one.dtype == object:
        return all(_same(np.asarray(a), np.asarray(b)) for a, b in zip(one, other, strict=True))
    if one.dtype.kind == "f":
        return bool(np.allclose(one, other, rtol=1e-9, atol=1e-6 * float(np.std(other))))
    return np.array_equal(one, other)


def _unseeded(scored: Scored) -> str:
    return static_checks.inspect(SEED.sub(r"\g<1>0", scored.code)).digest
