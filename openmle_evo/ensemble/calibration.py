"""Post-hoc calibration of a blend: a linear rescale for regression, temperature scaling for probabilities."""

import numpy as np

from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.metrics.builtin import Array, Weights
from openmle_gym.predictions.arrays import Predictions, calibrated, log_probabilities
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.rows import Rows

FEWEST_ROWS = 200
STEPS = 30


def calibrate(dataset: Dataset, rows: Rows, predictions: Predictions) -> Calibration | None:
    """Fit a calibration for squared error or log loss, if one fitted on each half helps on the other half."""
    task, y_true = dataset.task, dataset.y_true[rows]
    fit = {"rmse": _fit_linear, "mse": _fit_linear, "r2": _fit_linear, "logloss": _fit_temperature}.get(
        task.metric
    )
    if not fit or dataset.metric.source or y_true.ndim > 1 or len(rows) < FEWEST_ROWS:
        return None
    odd = np.arange(len(rows)) % 2 == 1
    if (weights := dataset.weights(rows)) is not None and not (weights[odd].any() and weights[~odd].any()):
        return None
    for half in (odd, ~odd):
        before = predictions[half]
        after = calibrated(before, fit(y_true[~half], predictions[~half], dataset.weights(rows[~half])))
        try:
            if task.fitness(dataset.score(rows[half], after) - dataset.score(rows[half], before)) <= 0:
                return None
        except Unscorable:
            return None
    return fit(y_true, predictions, weights)


def _fit_linear(y_true: Array, numbers: Array, weights: Weights) -> Calibration:
    covariance, variance = np.cov(y_true, numbers, ddof=0, aweights=weights)[:, 1]
    scale = covariance / variance if variance else 1.0
    return Calibration(scale=scale, shifts=(np.average(y_true - scale * numbers, weights=weights),))


def _fit_temperature(y_true: Array, probabilities: Array, weights: Weights) -> Calibration:
    """Fit a temperature and a bias per class by log loss, with a weak L2 pull towards no change."""
    from scipy.optimize import minimize  # A fifth of a second, which other metrics need not wait for.
    from scipy.special import log_softmax

    logs = log_probabilities(probabilities)
    outcomes, unchanged = np.eye(logs.shape[1])[y_true], np.eye(1 + logs.shape[1])[0]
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
