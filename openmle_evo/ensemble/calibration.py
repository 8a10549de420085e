"""Fit a blend's calibration on its out-of-fold predictions, and keep it only if it holds on other rows."""

import numpy as np

from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.metrics.builtin import Array, Weights
from openmle_gym.predictions.arrays import Predictions, calibrated, logarithms
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.rows import Rows

FEWEST_ROWS = 200
STEPS = 30


def calibrate(dataset: Dataset, rows: Rows, predictions: Predictions) -> Calibration | None:
    """For squared error and log loss. What each half of the rows teaches must help on the other half."""
    task, truth = dataset.task, dataset.truth[rows]
    fit = {"rmse": _line, "mse": _line, "r2": _line, "logloss": _tilt}.get(task.metric)
    if not fit or dataset.metric.source or truth.ndim > 1 or len(rows) < FEWEST_ROWS:
        return None
    odd = np.arange(len(rows)) % 2 == 1
    if (weights := dataset.weights(rows)) is not None and not (weights[odd].any() and weights[~odd].any()):
        return None
    for half in (odd, ~odd):
        before = predictions[half]
        after = calibrated(before, fit(truth[~half], predictions[~half], dataset.weights(rows[~half])))
        try:
            if task.fitness(dataset.score(rows[half], after) - dataset.score(rows[half], before)) <= 0:
                return None
        except Unscorable:
            return None
    return fit(truth, predictions, weights)


def _line(truth: Array, numbers: Array, weights: Weights) -> Calibration:
    covariance, variance = np.cov(truth, numbers, ddof=0, aweights=weights)[:, 1]
    scale = covariance / variance if variance else 1.0
    return Calibration(scale=scale, shifts=(np.average(truth - scale * numbers, weights=weights),))


def _tilt(truth: Array, chances: Array, weights: Weights) -> Calibration:
    """The least log loss, with a weak pull towards no change."""
    from scipy.optimize import minimize  # A fifth of a second, which other metrics need not wait for.
    from scipy.special import log_softmax

    logs = logarithms(chances)
    outcomes, unchanged = np.eye(logs.shape[1])[truth], np.eye(1 + logs.shape[1])[0]
    counts = 1 if weights is None else weights[:, None] / weights.mean()

    def loss(values: Array) -> tuple[float, Array]:
        given, change = log_softmax(values[0] * logs + values[1:], axis=1), values - unchanged
        error = counts * (np.exp(given) - outcomes)
        return change @ change - (counts * given * outcomes).sum(), 2 * change + [
            (error * logs).sum(),
            *error.sum(axis=0),
        ]

    scale, *shifts = minimize(loss, unchanged, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}).x
    return Calibration(scale=scale, shifts=tuple(shifts))
