"""Confusion matrix, reliability curve and residuals, small enough to store for the report to draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from openmle_gym.predictions import cells
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.record import Record
from openmle_gym.task import Task

CLASSES = 20
BINS = 10
POINTS = 1000
TARGETS = 4
CELLS = 100_000


class Confusion(Record):
    """A confusion matrix, `counts[true][predicted]`.

    With `others`, a last row and column pool the rarer classes.
    """

    classes: tuple[str, ...]
    others: bool
    counts: list[list[int]]


class Bin(Record):
    """One point of a reliability curve: the mean predicted probability, and the observed frequency."""

    stated: float
    observed: float
    count: int


class Residuals(Record):
    """Predicted and actual values of one target, for a sample of the rows."""

    target: str
    predicted: list[float]
    actual: list[float]


class Diagnostics(Record):
    rows: int
    confusion: Confusion | None = None
    calibration: tuple[Bin, ...] = ()
    residuals: tuple[Residuals, ...] = ()
    cells: int | None = None
    """For an array target, the number of sampled cells that the rest describes."""


def diagnose(task: Task, y_true: NDArray[Any], predictions: Predictions) -> Diagnostics:
    """Compute the diagnostics that suit the task.

    The labels of a multilabel task are pooled. Several classes are calibrated by the likeliest.
    """
    rows = len(y_true)
    if task.array:
        y_true, predictions = (
            np.concatenate(list(each)) for each in cells.sample(y_true, [predictions], CELLS)
        )
        mask = {"kind": "binary", "form": "probability", "classes": ("outside", "inside")}
        as_cells = {"form": "number"} if task.array.mask_above is None else mask
        of_cells = diagnose(task.model_copy(update={"array": None, **as_cells}), y_true, predictions)
        return of_cells.model_copy(update={"rows": rows, "cells": len(y_true)})
    if task.form == "string":
        return Diagnostics(rows=rows)
    if task.form == "number":
        kept = np.random.default_rng(0).choice(rows, min(rows, POINTS), replace=False)
        actual, predicted = (array[kept].reshape(len(kept), -1).T.tolist() for array in (y_true, predictions))
        found = zip(task.targets[:TARGETS], predicted, actual, strict=False)
        return Diagnostics(
            rows=rows, residuals=tuple(Residuals(target=t, predicted=p, actual=a) for t, p, a in found)
        )
    if task.form == "label":
        chosen, calibration = predictions, tuple[Bin, ...]()
    elif task.kind == "multiclass":
        chosen = predictions.argmax(axis=1)
        calibration = _calibration(predictions.max(axis=1), chosen == y_true)
    else:
        chosen, calibration = predictions > 0.5, _calibration(predictions.ravel(), y_true.ravel())
    confusion = _confusion(task.classes, y_true.ravel().astype(int), chosen.ravel().astype(int))
    return Diagnostics(rows=rows, confusion=confusion, calibration=calibration)


def _confusion(classes: tuple[str, ...], y_true: NDArray[Any], chosen: NDArray[Any]) -> Confusion:
    kept = np.sort(np.argsort(-np.bincount(y_true, minlength=len(classes)), kind="stable")[:CLASSES])
    place = np.full(len(classes), len(kept))
    place[kept] = np.arange(len(kept))
    size = place.max() + 1
    counts = np.bincount(place[y_true] * size + place[chosen], minlength=size * size).reshape(size, size)
    return Confusion(
        classes=tuple(classes[at] for at in kept), others=len(classes) > CLASSES, counts=counts.tolist()
    )


def _calibration(stated: NDArray[Any], happened: NDArray[Any]) -> tuple[Bin, ...]:
    """Bin a reliability curve. The bins are about equally full, and equal probabilities share one."""
    bins = np.searchsorted(np.quantile(stated, np.arange(1, BINS) / BINS), stated)
    totals = zip(np.bincount(bins, stated), np.bincount(bins, happened), np.bincount(bins), strict=True)
    return tuple(Bin(stated=p / n, observed=hits / n, count=int(n)) for p, hits, n in totals if n)
