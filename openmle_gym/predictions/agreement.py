"""Check a refit's predictions, which no label can score, against those of a validated fit.

A program can score well on its folds and still go wrong on other rows, for example if it encodes the
categories of each table separately. An exported model carries a copy of this module.
"""

import numpy as np
from numpy.typing import NDArray

from openmle_gym.predictions import cells
from openmle_gym.predictions.arrays import Predictions, shuffled
from openmle_gym.predictions.labels import alike, undecided
from openmle_gym.task import Task

LATEST = 0.2
"""The share of the held-out rows that shows how far a fit has fallen behind."""
ROUNDING = 1e-9
DISAGREES = (
    "its predictions lay too far from the validated ones, as when they depend on which rows are asked for"
)


def distances(task: Task, one: Predictions, other: Predictions) -> NDArray[np.float64]:
    """Return each row's distance: the squared or absolute difference, or the share of labels that differ."""
    power = 1 if task.metric in ("mae", "mase") else 2
    one, other = alike(task, [one, other])
    if task.array:
        apart = cells.distances(one, other, power)
    elif task.form in ("label", "string") and not undecided(task, one):
        apart = (one != other).astype(float)
    elif task.metric == "rmsle":
        apart = np.square(np.log1p(one.clip(0)) - np.log1p(other.clip(0)))
    elif task.metric == "smape":
        apart = np.abs(one - other) / (np.abs(one) + np.abs(other) + np.finfo(float).tiny)
    else:
        apart = np.abs(one - other) ** power
    return np.asarray(apart.reshape(len(apart), -1).mean(axis=1))


def bound(task: Task, predictions: Predictions, error: float) -> float:
    """Return the mean distance allowed between two correct fits of a program that has this mean error.

    Two fits with independent errors lie twice their error apart. Where much of the error is noise that both
    share they lie nearer, so the bound also follows how far apart the predictions of unrelated rows lie.
    """
    spread = distances(task, predictions, shuffled(task, predictions)).mean()
    return float(np.clip(spread / 4, error / 4, 2 * error) + ROUNDING * spread)


def tolerance(task: Task, validated: Predictions, answers: Predictions, forward: bool) -> float:
    """The mean distance by which a refit may differ from the fit that gave `validated`.

    With `forward`, the rows are in order of time, and a refit may make up all that the fit has fallen behind.
    """
    errors = distances(task, validated, answers)
    usual = bound(task, validated, errors.mean())
    latest = errors[-max(1, int(LATEST * len(errors))) :]
    # A later origin revises a forecast's trend too, and the fit that would stand is a whole horizon behind.
    times = 10 if task.forecast else 3
    return float(max(usual, times * errors.mean(), times * latest.mean())) if forward else usual


def agrees(task: Task, refit: Predictions, reference: Predictions, tolerance: float) -> bool:
    return bool(distances(task, refit, reference).mean() <= tolerance)


def not_used(node: int, fault: str) -> str:
    """Tell the user why a refit was rejected."""
    return (
        f"The refit of node {node} on all labelled rows is not used, because {fault.rstrip('.')}. "
        "The predictions of a validated fit on fewer rows stand."
    )
