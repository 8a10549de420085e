"""Predictions as NumPy arrays, with one row of the task along axis 0.

Probabilities and numbers are floats, labels are indices into `Task.classes`, and strings are objects. There
is a second axis only where the task has several outputs. Images and masks are objects too: see cells.py.
Probabilities may also stand in for labels: see labels.py.
"""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.predictions import cells
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.predictions.labels import alike, as_probabilities, undecided
from openmle_gym.tables.io import TEXT
from openmle_gym.task import Task

Predictions = NDArray[Any]
MEDIAN_CELLS = 200_000


def blend(
    task: Task,
    members: Sequence[Predictions],
    weights: Sequence[float],
    calibration: Calibration | None = None,
) -> Predictions:
    """The weighted mean or, if all are labels or strings, the weighted vote. Ties go to the first member."""
    if task.array:
        return cells.mean(members, weights)
    members = alike(task, members)
    if task.form in ("probability", "number") or undecided(task, members[0]):
        total = np.zeros(members[0].shape)
        for member, weight in zip(members, weights, strict=True):
            total += weight * member
        total /= sum(weights)
        total = total if task.form == "number" else total.clip(0, 1)
        return calibrated(total, calibration) if calibration else total
    votes = np.stack(members)
    best, lead = members[0], np.zeros(members[0].shape)
    for member in members:
        support = np.tensordot(np.asarray(weights) / sum(weights), votes == member, axes=1)
        best, lead = np.where(support > lead + 1e-9, member, best), np.maximum(support, lead)
    return best


def joined(task: Task, parts: Sequence[Predictions]) -> Predictions:
    """Concatenate predictions for different rows. Some may be labels, and others probabilities."""
    return np.concatenate(alike(task, parts))


def calibrated(predictions: Predictions, calibration: Calibration) -> Predictions:
    """Apply a linear rescale to numbers, or temperature and bias to probabilities."""
    if len(calibration.shifts) == 1:
        return calibration.scale * predictions + calibration.shifts[0]
    scores = calibration.scale * log_probabilities(predictions) + calibration.shifts
    probabilities: Predictions = np.exp(scores - scores.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities if predictions.ndim == 2 else probabilities[:, 1]


def log_probabilities(probabilities: Predictions) -> Predictions:
    """Return log-probabilities with a column for each class, also for a binary task."""
    return np.log(
        (probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities]))
        + 1e-9
    )


def pack(predictions: Predictions) -> bytes:
    """Serialise predictions without pickle."""
    if predictions.dtype == object:
        if len(predictions) and isinstance(predictions[0], np.ndarray):
            return cells.pack(predictions)
        return json.dumps(predictions.tolist()).encode()
    buffer = io.BytesIO()
    np.save(buffer, predictions, allow_pickle=False)
    return buffer.getvalue()


def unpack(data: bytes) -> Predictions:
    if data.startswith(cells.MARK):
        return cells.unpack(data)
    if data.startswith(b"["):
        return np.array(json.loads(data), dtype=object)
    return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))


def perfect(task: Task, y_true: NDArray[Any]) -> Predictions:
    """Express the true labels as predictions in the task's form."""
    return as_probabilities(task, y_true) if task.form == "probability" else y_true


def shuffled(task: Task, predictions: Predictions) -> Predictions:
    """Give each row the prediction of a random row. An array is cut or repeated to keep the row's shape."""
    others = np.random.default_rng(0).permutation(predictions)
    if task.array:
        return cells.as_rows(np.resize(new, old.shape) for new, old in zip(others, predictions, strict=True))
    return others


def constants(task: Task, y_true: NDArray[Any], weights: NDArray[Any] | None = None) -> Iterator[Predictions]:
    """Yield one-row constant predictions. For every named metric, one of them is the best constant guess."""
    weights = weights if weights is not None and weights.any() else None
    if task.array:
        yield from map(cells.constant, _constant_cells(task, y_true, weights))
    elif task.form == "probability" and task.kind == "multiclass":
        counts = np.bincount(y_true, weights, minlength=len(task.classes))
        yield (counts / counts.sum())[None]
    elif task.form == "probability":
        yield np.average(y_true, 0, weights, keepdims=True)
    elif task.form == "number":
        yield np.average(y_true, 0, weights, keepdims=True)
        if weights is None:
            yield np.median(y_true, axis=0, keepdims=True)
        else:
            yield np.quantile(y_true, 0.5, axis=0, keepdims=True, weights=weights, method="inverted_cdf")
        if y_true.min() >= 0:
            yield np.expm1(np.average(np.log1p(y_true), 0, weights, keepdims=True))
    elif task.form == "string":
        strings = pa.array(y_true, TEXT).dictionary_encode()
        yield np.array([strings.dictionary[np.bincount(strings.indices, weights).argmax()].as_py()], object)
    elif task.kind == "multilabel":
        patterns, which = np.unique(y_true, axis=0, return_inverse=True)
        yield patterns[[np.bincount(which.ravel(), weights).argmax()]]
        yield np.ones_like(y_true[:1])
    else:
        yield from np.argsort(-np.bincount(y_true, weights), kind="stable")[:2, None].astype(y_true.dtype)


def _constant_cells(task: Task, y_true: NDArray[Any], weights: NDArray[Any] | None) -> list[float]:
    if task.array and task.array.mask_above is not None:
        return [0, 1]
    weights = np.ones(len(y_true)) if weights is None else weights
    if task.metric != "mae":
        return [weights @ [row.sum(dtype=float) for row in y_true] / (weights @ [row.size for row in y_true])]
    rows = cells.sample(y_true, (), MEDIAN_CELLS)[0]
    weights = weights.repeat([row.size for row in rows])
    return [np.quantile(np.concatenate(list(rows)), 0.5, weights=weights, method="inverted_cdf")]


def as_submitted(task: Task, array: NDArray[Any]) -> NDArray[Any]:
    """Turn one row's array into what a submission holds: for a mask, 0 or 1 in each cell."""
    return np.asarray(array > 0.5) if task.array and task.array.mask_above is not None else array


def as_columns(task: Task, predictions: Predictions) -> list[pa.Array]:
    """One array for each of `task.outputs`, as a submission holds them."""
    if task.array:
        return [pa.array((cells.to_text(as_submitted(task, row)) for row in predictions), TEXT)]
    columns = predictions.reshape(len(predictions), len(task.outputs)).T
    if task.form == "label":
        return [pa.array(task.classes, TEXT).take(column) for column in columns]
    return [pa.array(column, TEXT if task.form == "string" else pa.float64()) for column in columns]
