"""Probabilities that are predicted where the metric takes labels, and the rule that decides them.

Undecided predictions are floats, shaped as in a task that asks for probabilities. Labels are integers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.task import Task


def label_classes(task: Task) -> tuple[str, ...]:
    """Give the classes if probabilities may stand in for labels, and otherwise none."""
    return task.classes if task.takes_probabilities else ()


def probability_columns(task: Task) -> list[str]:
    """Name the columns in which the predict stage writes probabilities in place of labels, if it may."""
    names = task.classes if len(task.outputs) == 1 else task.outputs
    return [f"P({name})" for name in names] if task.takes_probabilities else []


def undecided(task: Task, predictions: NDArray[Any]) -> bool:
    """Whether these are probabilities where the metric takes labels."""
    return task.form == "label" and predictions.dtype.kind == "f"


def decide(task: Task, predictions: NDArray[Any], rule: DecisionRule | None = None) -> NDArray[Any]:
    """Turn undecided predictions into labels. Any others come back as they are."""
    if not undecided(task, predictions):
        return predictions
    if task.kind != "multiclass":
        labels = predictions > np.array((rule and rule.thresholds) or 0.5)
    elif rule and rule.cuts:
        labels = np.searchsorted(rule.cuts, predictions @ np.arange(len(task.classes)))
    else:
        labels = (predictions * ((rule and rule.class_weights) or 1)).argmax(axis=1)
    return np.asarray(labels, np.int32)


def as_probabilities(task: Task, labels: NDArray[Any]) -> NDArray[Any]:
    """Give each label a probability of 1. Probabilities come back as they are."""
    if labels.dtype.kind == "f":
        return labels
    certain = labels[:, None] == np.arange(len(task.classes)) if task.kind == "multiclass" else labels
    return np.asarray(certain, float)


def alike(task: Task, parts: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
    """Make probabilities of all these predictions if some are undecided, so that they can be combined."""
    mixed = any(undecided(task, part) for part in parts)
    return [as_probabilities(task, part) for part in parts] if mixed else parts
