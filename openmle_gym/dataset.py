"""`Dataset`: a task with its rows, labels and metric. Every kind of source is loaded into one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.errors import InputError, InvalidSubmission, Unscorable
from openmle_gym.grade import Answers, Grade, place
from openmle_gym.metrics.builtin import Metric, Weights
from openmle_gym.metrics.cellwise import CellMetric
from openmle_gym.metrics.decision_rules import cross_decide, fit_rule
from openmle_gym.predictions.arrays import Predictions, constants, perfect
from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.predictions.cells import Shape
from openmle_gym.predictions.labels import undecided
from openmle_gym.predictions.submission import read_submission
from openmle_gym.rows import Rows, Split
from openmle_gym.submission_template import SubmissionTemplate
from openmle_gym.tables.aliases import Aliases
from openmle_gym.tables.expansions import Expansion
from openmle_gym.task import Task
from openmle_gym.task_config import FileColumn

ROWS_FOR_A_CONSTANT = 2_000_000
ROW_FIELDS = (
    "ids", "places", "features", "training_only", "y_true", "units", "times", "sample_weight",
    "series", "scales",
)  # fmt: skip
"""The fields that grow with the labelled rows."""


@dataclass(frozen=True)
class Reading:
    """What only the user's own tables show of how they were read. New rows are read in the same way."""

    id: str | None
    header: tuple[str, ...]
    """The user's name for each output."""
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy"] | None
    strays: Mapping[str, tuple[str, ...]]
    expansions: tuple[Expansion, ...]
    patterns: Mapping[str, FileColumn]
    folder: Path
    version: int


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A loaded task, which reads submissions and scores predictions.

    `ids`, `places`, `features`, `series` and `scales` cover the labelled rows and then the test rows.
    `y_true`, `training_only`, `units`, `times` and `sample_weight` cover the labelled rows only.
    """

    task: Task
    fingerprint: str
    """A hash of everything that programs and scores depend on. It excludes the test answers."""
    notes: tuple[str, ...]
    """For the user, a line each: what was inferred, what was set aside, what looks like a leak."""
    files: Mapping[str, Path]
    """Side files, by the name that a file column's cell or `extras` gives them."""
    hidden: tuple[Path, ...]
    """The user's originals, which a sandbox must keep out of reach."""
    competition: str | None
    """The id that `mlebench grade` knows the task by."""
    metric: Metric
    ids: pa.Array
    """The row ids that programs see."""
    places: Rows
    """A random rank for each row. Staged rows are written in this order."""
    aliases: Aliases
    reading: Reading
    features: Mapping[str, pa.Array]
    training_only: Mapping[str, pa.Array]
    """Columns that programs get in train.csv but not in test.csv. A target that names files is one."""
    file_columns: tuple[str, ...]
    extras: tuple[str, ...]
    """The names of the files that every program gets, such as side tables."""
    y_true: NDArray[Any]
    """The labels (y_true). Classes are indices into `task.classes`."""
    units: Rows | None
    """A group number for each row. A group stays on one side of every split."""
    times: Rows | None
    """Each row's rank in time, if folds go forward in time. In a forecast, its step up to the origin."""
    template: SubmissionTemplate | None
    answers: Answers | None
    sample_weight: Weights = None
    """How much each labelled row counts, in every score."""
    test_shapes: tuple[Shape | None, ...] = ()
    """For an array target, the shape of each test row's array, where the sample or the answers give it."""
    series: Rows | None = None
    """In a forecast, the number of each row's series."""
    scales: NDArray[np.float64] | None = None
    """Under a scaled metric, what each row's error is divided by."""

    @property
    def test(self) -> Rows:
        """The numbers of the test rows, which follow the labelled rows."""
        return np.arange(self.task.rows, self.task.rows + self.task.test_rows)

    @property
    def nbytes(self) -> int:
        """The size of the `ROW_FIELDS`."""
        parts = (getattr(self, name) for name in ROW_FIELDS)
        arrays = (a for part in parts for a in (part.values() if isinstance(part, Mapping) else [part]))
        return sum(array.nbytes for array in arrays if array is not None)

    def first_staged(self, rows: Rows, count: int) -> Rows:
        """The first `count` of these rows in staged order, which is random. It does not sort them all."""
        if len(rows) > count:
            rows = rows[np.argpartition(self.places[rows], count)[:count]]
        return rows[np.argsort(self.places[rows])]

    def weights(self, rows: Rows) -> Weights:
        """The sample weights of these labelled rows."""
        return None if self.sample_weight is None else self.sample_weight[rows]

    def read(self, split: Split, submission: bytes) -> Predictions:
        """Parse a submission.csv into predictions for `split.query`. Raises `InvalidSubmission`."""
        predictions = read_submission(self.task, self.ids.take(split.query), submission)
        if self.task.array:
            self._check_shapes(split.query, predictions)
        return predictions

    def score(self, rows: Rows, predictions: Predictions) -> float:
        """Score predictions in the metric's own units. Raises `Unscorable` if there is no finite score."""
        return self._score(rows, self.y_true[rows], self.decided(rows, predictions), self.weights(rows))

    def decided(self, rows: Rows, predictions: Predictions) -> Predictions:
        """Make labels of probabilities that stand in for them, each by a rule fitted on other rows."""
        if not undecided(self.task, predictions):
            return predictions
        return cross_decide(self.task, self.metric, self.y_true[rows], predictions, self.weights(rows))

    def rule(self, rows: Rows, predictions: Predictions) -> DecisionRule | None:
        """Fit the rule by which to decide other rows, if these are probabilities that stand in for labels."""
        if not undecided(self.task, predictions):
            return None
        return fit_rule(self.task, self.metric, self.y_true[rows], predictions, self.weights(rows))

    def scorer(self, rows: Rows, predictions: Predictions) -> Callable[[NDArray[Any]], float]:
        """Make a function that scores a selection from these rows, for a bootstrap or a jackknife."""
        metric, predictions = self.metric.function, self.decided(rows, predictions)
        if not isinstance(metric, CellMetric):
            return lambda kept: self.score(rows[kept], predictions[kept])
        totals = metric.totals(self.y_true[rows], predictions)

        def score(kept: NDArray[Any]) -> float:
            _check_rows(len(rows[kept]), weights := self.weights(rows[kept]))
            return metric.score(totals[kept], weights)

        return score

    def skill(self, rows: Rows, score: float | None) -> float:
        """Rescale a score: 1 is perfect, 0 is the best constant guess on these rows, and -1 the floor."""
        if score is None:
            return -1.0
        best = self.score(rows, perfect(self.task, self.y_true[rows]))
        error = self.task.fitness(best - score)
        baseline = self.task.fitness(best - self.score(rows, self.constant(Split(rows, rows))))
        if baseline <= 0:
            return 0.0 if error <= 0 else -1.0
        return min(1.0, max(-1.0, 1 - error / baseline))

    def constant(self, split: Split) -> Predictions:
        """The best constant guess on `split.train` (or a sample, if huge), for each row of `split.query`."""
        rows = split.train
        if len(rows) > ROWS_FOR_A_CONSTANT:
            rows = np.random.default_rng(0).choice(rows, ROWS_FOR_A_CONSTANT)
        y_true, weights = self.y_true[rows], self.weights(rows)

        def fitness(guess: Predictions) -> float:
            try:
                return self.task.fitness(self._score(rows, y_true, guess.repeat(len(rows), axis=0), weights))
            except Unscorable:
                return -math.inf

        guesses = list(constants(self.task, y_true, weights))
        return (max(guesses, key=fitness) if len(guesses) > 1 else guesses[0]).repeat(
            len(split.query), axis=0
        )

    def submission(self, predictions: Predictions) -> bytes:
        """Make submission.csv from predictions for `test`, in the user's own columns, ids and order."""
        if self.template is None:
            raise InputError(f"{self.task.name} has no test rows; name them with --test")
        return self.template.fill(self.task, predictions)

    def grade(self, predictions: Predictions) -> Grade | None:
        """Score predictions for `test` against the test answers; None if the task has none."""
        if self.answers is None:
            return None
        answers, rows = self.answers, self.test[self.answers.places]
        score = self._score(rows, answers.y_true, predictions[answers.places], answers.sample_weight)
        return place(self.task, score, answers.leaderboard)

    def _check_shapes(self, rows: Rows, predictions: Predictions) -> None:
        task = self.task
        for row, array in zip(rows, predictions, strict=True):
            shape = self.y_true[row].shape if row < task.rows else self.test_shapes[row - task.rows]
            if shape and array.ndim and array.shape != shape:
                raise InvalidSubmission(
                    f"the array for {task.id} {self.ids[int(row)].as_py()!r} has shape {array.shape}, but "
                    f"must have {shape}: the shape of that row's {task.targets[0]!r}"
                )

    def _score(self, rows: Rows, y_true: NDArray[Any], predictions: Predictions, weights: Weights) -> float:
        if len(y_true) != len(predictions):
            raise ValueError(f"{len(predictions)} predictions for {len(y_true)} rows")
        _check_rows(len(y_true), weights)
        if self.scales is not None:
            y_true, predictions = y_true / self.scales[rows], predictions / self.scales[rows]
        score = self.metric.function(self.task, y_true, predictions, weights)
        if not math.isfinite(score):
            raise Unscorable(f"{self.task.metric} is {score} on these rows")
        return score


def _check_rows(count: int, weights: Weights) -> None:
    if not count:
        raise Unscorable("there are no rows to score")
    if weights is not None and not weights.any():
        raise Unscorable("all of these rows have a weight of 0")
