"""The named metrics. Each gives the same value as its counterpart in scikit-learn, if it has one.

Those that an ensemble calls thousands of times are written in NumPy, because scikit-learn spends several
milliseconds checking its input. To add one, follow the steps in this package's __init__.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from openmle_gym.errors import Unscorable
from openmle_gym.metrics import cellwise
from openmle_gym.metrics.cellwise import CellMetric
from openmle_gym.tables.column_names import find
from openmle_gym.task import Form, Kind, Task

Array = NDArray[Any]
Weights = Array | None
"""Sample weights; None where all rows count alike."""


@dataclass(frozen=True)
class Metric:
    """A scoring function, with its direction and the kinds of task that it suits.

    `function(task, y_true, predictions, weights)` must be picklable, and raises `Unscorable` if it has no
    value on these rows. Classes are indices into `task.classes`; predictions/arrays.py gives the shapes.
    """

    name: str
    function: Callable[[Task, Array, Array, Weights], float]
    higher_is_better: bool
    form: Form | None
    """The form of predictions that it scores; None if that follows from the target."""
    kinds: tuple[Kind, ...]
    source: str = ""
    """The code of a custom metric."""
    scaled: bool = False
    """Whether the function gets labels and predictions that were divided by their series' scale."""


def _column_mean(
    function: Callable[[Array, Array, Weights], float],
    task: Task,
    y_true: Array,
    scores: Array,
    weights: Weights,
) -> float:
    """Macro-average a binary metric over classes or targets, skipping those constant on these rows."""
    if weights is not None:
        y_true, scores, weights = (array[weights > 0] for array in (y_true, scores, weights))
    if task.kind == "multiclass":
        y_true = y_true[:, None] == np.arange(len(task.classes))
    pairs = zip(y_true.reshape(len(y_true), -1).T, scores.reshape(len(y_true), -1).T, strict=True)
    values = [
        function(labels, score, weights) for labels, score in pairs if labels.any() and not labels.all()
    ]
    if not values:
        raise Unscorable(f"{task.metric} needs rows of both classes, and these are all of one")
    return float(np.mean(values))


def _auc(y_true: Array, scores: Array, weights: Weights) -> float:
    if weights is not None:
        ranks = np.unique(scores, return_inverse=True)[1]
        positive, negative = (np.bincount(ranks, weights * (y_true == side)) for side in (1, 0))
        return float(
            (positive * (negative.cumsum() - negative / 2)).sum() / (positive.sum() * negative.sum())
        )
    positive, negative = np.sort(scores[y_true == 1]), np.sort(scores[y_true == 0])
    twice_below = (
        negative.searchsorted(positive, "left").sum() + negative.searchsorted(positive, "right").sum()
    )
    return float(twice_below / (2 * len(positive) * len(negative)))


def _average_precision(y_true: Array, scores: Array, weights: Weights) -> float:
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(y_true, scores, sample_weight=weights))


def _mean(values: Array, weights: Weights) -> float:
    """Average all cells, each with its row's weight."""
    return float(values.mean() if weights is None else np.average(values, 0, weights).mean())


def _logloss(task: Task, y_true: Array, probabilities: Array, weights: Weights) -> float:
    if task.kind == "multiclass":
        seen = y_true < len(task.classes)  # test answers may hold a class that no training row has
        given = probabilities[np.arange(len(y_true)), y_true * seen] * seen
    else:
        given = np.where(y_true == 1, probabilities, 1 - probabilities)
    tiny = np.finfo(float).eps
    return -_mean(np.log(np.clip(given, tiny, 1 - tiny, dtype=float)), weights)


def _accuracy(task: Task, y_true: Array, labels: Array, weights: Weights) -> float:
    return _mean((y_true == labels).reshape(len(y_true), -1).all(axis=1), weights)


def _balanced_accuracy(task: Task, y_true: Array, labels: Array, weights: Weights) -> float:
    counts = np.bincount(y_true, weights)
    hits = np.bincount(y_true, (y_true == labels) * (1 if weights is None else weights))
    return float((hits[counts > 0] / counts[counts > 0]).mean())


def _f1(average: str | None, task: Task, y_true: Array, labels: Array, weights: Weights) -> float:
    if y_true.ndim > 1:
        each = np.ones(len(y_true)) if weights is None else weights
        hits, actual, predicted = (each @ cells for cells in (y_true * labels, y_true, labels))
    else:
        hits, actual, predicted = _class_counts(task, y_true, labels, weights)
        if average is None and task.kind == "binary":
            kept = np.arange(len(hits)) == 1
        else:
            kept = np.bincount(np.concatenate([y_true, labels]), minlength=len(hits)) > 0
        hits, actual, predicted = hits[kept], actual[kept], predicted[kept]
    if average == "micro":
        hits, actual, predicted = (counts.sum(keepdims=True) for counts in (hits, actual, predicted))
    scores = 2 * hits / np.where(hits > 0, actual + predicted, 1)
    return float(np.average(scores, weights=actual if average == "weighted" and actual.any() else None))


def _class_counts(task: Task, y_true: Array, labels: Array, weights: Weights) -> list[Array]:
    """Count each class's hits, true rows and predicted rows. Test answers may hold one class more."""
    hit = (y_true == labels) * (1.0 if weights is None else weights)
    counted = ((y_true, hit), (y_true, weights), (labels, weights))
    return [np.bincount(classes, each, len(task.classes) + 1) for classes, each in counted]


def _kappa(task: Task, y_true: Array, labels: Array, weights: Weights) -> float:
    if not _varies(y_true, weights):
        raise Unscorable("kappa needs more than one class, and these rows are all of one")
    # As in scikit-learn, a grade is a class's rank among those that occur.
    ranks = np.cumsum(np.bincount(np.concatenate([y_true, labels])) > 0)
    actual, predicted = ranks[y_true], ranks[labels]
    mean = _mean(predicted, weights)
    by_chance = _mean(np.square(actual - mean), weights) + _mean(np.square(predicted - mean), weights)
    return 1 - _mean(np.square(actual - predicted), weights) / by_chance


def _rmse(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    return float(np.sqrt(np.average(np.square(y_true - numbers), 0, weights)).mean())


def _mse(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    return _mean(np.square(y_true - numbers), weights)


def _rmsle(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    return _rmse(task, np.log1p(y_true), np.log1p(np.maximum(numbers, 0)), weights)


def _mae(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    return _mean(np.abs(y_true - numbers), weights)


def _smape(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    """In per cent, from 0 to 200. Predicting 0 for 0 is no error."""
    sizes = np.abs(y_true) + np.abs(numbers)
    return 200 * _mean(np.abs(y_true - numbers) / np.where(sizes > 0, sizes, 1), weights)


def _r2(task: Task, y_true: Array, numbers: Array, weights: Weights) -> float:
    if not _varies(y_true, weights):
        raise Unscorable("r2 needs a target that varies, and on these rows it does not")
    variance = np.average(np.square(y_true - np.average(y_true, 0, weights)), 0, weights)
    return float(np.mean(1 - np.average(np.square(y_true - numbers), 0, weights) / variance))


def _varies(y_true: Array, weights: Weights) -> bool:
    """Whether each target takes more than one value among the rows that count."""
    return bool(np.ptp(y_true if weights is None else y_true[weights > 0], axis=0).all())


CLASSES: tuple[Kind, ...] = ("binary", "multiclass", "multilabel")
NUMBERS: tuple[Kind, ...] = ("regression",)
METRICS = {
    metric.name: metric
    for metric in [
        Metric("auc", partial(_column_mean, _auc), True, "probability", CLASSES),
        Metric("average_precision", partial(_column_mean, _average_precision), True, "probability", CLASSES),
        Metric("logloss", _logloss, False, "probability", CLASSES),
        Metric("accuracy", _accuracy, True, "label", (*CLASSES, "string")),
        Metric("balanced_accuracy", _balanced_accuracy, True, "label", ("binary", "multiclass")),
        Metric("f1", partial(_f1, None), True, "label", CLASSES),
        Metric("f1_macro", partial(_f1, "macro"), True, "label", CLASSES),
        Metric("f1_micro", partial(_f1, "micro"), True, "label", CLASSES),
        Metric("f1_weighted", partial(_f1, "weighted"), True, "label", CLASSES),
        Metric("qwk", _kappa, True, "label", ("binary", "multiclass")),
        Metric("rmse", _rmse, False, "number", NUMBERS),
        Metric("mse", _mse, False, "number", NUMBERS),
        Metric("rmsle", _rmsle, False, "number", NUMBERS),
        Metric("mae", _mae, False, "number", NUMBERS),
        Metric("smape", _smape, False, "number", NUMBERS),
        Metric("mase", _mae, False, "number", NUMBERS, scaled=True),
        Metric("r2", _r2, True, "number", NUMBERS),
    ]
}
ARRAY_METRICS = {
    name: Metric(name, function, higher_is_better, "array", ("array",))
    for name, function, higher_is_better in [
        ("rmse", CellMetric(cellwise.squared_error, power=0.5), False),
        ("mse", CellMetric(cellwise.squared_error), False),
        ("mae", CellMetric(cellwise.absolute_error), False),
        ("dice", CellMetric(cellwise.dice), True),
        ("iou", CellMetric(cellwise.iou), True),
        ("dice_per_row", CellMetric(cellwise.dice, per_row=True), True),
        ("iou_per_row", CellMetric(cellwise.iou, per_row=True), True),
    ]
}
"""The metrics for a target that is an array in each row."""
FOR_MASKS = ("dice", "iou", "dice_per_row", "iou_per_row")
ALIASES = {"roc_auc": "auc", "kappa": "qwk", "quadratic_kappa": "qwk", "acc": "accuracy", "mcrmse": "rmse"}
DEFAULTS: dict[Kind, str] = {
    "binary": "auc",
    "multiclass": "logloss",
    "multilabel": "auc",
    "regression": "rmse",
    "string": "accuracy",
    "array": "rmse",
}


def suited(kind: Kind) -> list[str]:
    """Name the metrics that can score this kind of task."""
    return [metric.name for metric in (*METRICS.values(), *ARRAY_METRICS.values()) if kind in metric.kinds]


def named(name: str, kind: Kind | None = None) -> Metric:
    """Look a metric up by its name or an alias. Raises `InputError`, with a suggestion, if there is none."""
    metrics = METRICS | ARRAY_METRICS if kind == "array" else ARRAY_METRICS | METRICS
    found = find(name, [*(METRICS | ARRAY_METRICS), *ALIASES], "metric")
    return metrics[ALIASES.get(found, found)]
