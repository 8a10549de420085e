"""Linear discriminant analysis. Classes share one covariance, so each needs only a few rows.

It is written in NumPy because scikit-learn's takes no sample weights, and starts afresh for each shrinkage.
"""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.model_selection import KFold

from openmle_evo.proposers.recipes.library.constants import WEIGHT, Array

SHRINKAGES: list[float] = [0.003, 0.02, 0.1, 0.3, 0.7]  # of the covariance, towards a sphere

Discriminant = tuple[Array, Array]
"""The coefficients and intercept of each class's log likelihood."""


def discriminants(X: Array, y: Array, weight: Array) -> list[Discriminant]:
    """Fit one for each shrinkage."""
    members = np.eye(y.max() + 1)[y] * weight[:, None] if WEIGHT else np.eye(y.max() + 1)[y]
    means = (members / members.sum(axis=0)).T @ X
    covariance = np.cov(X - means[y], rowvar=False, bias=True, aweights=weight)
    variances, axes = np.linalg.eigh(np.atleast_2d(covariance))
    shrunk = [(1 - share) * variances + share * variances.mean() + 1e-6 for share in SHRINKAGES]
    slopes = [means @ axes / own @ axes.T for own in shrunk]
    return [(own, -(own * means).sum(axis=1) / 2) for own in slopes]


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> Discriminant:
    """Choose the shrinkage, and a temperature for the probabilities, by the log loss on held-out rows."""
    priors, temperatures = np.log(np.bincount(y, weight)), np.geomspace(0.5, 100, 16)
    firsts, losses = np.unique(y, return_index=True)[1], np.zeros((len(SHRINKAGES), len(temperatures)))
    for some, others in list(KFold(min(len(y), 5), shuffle=True).split(X))[: 5 if X.size < 500_000 else 1]:
        fit, held = np.union1d(some, firsts), np.setdiff1d(others, firsts)  # every fit needs every class
        for own, (slopes, intercepts) in zip(losses, discriminants(X[fit], y[fit], weight[fit]), strict=True):
            scores = X[held] @ slopes.T + intercepts
            logs = (log_softmax(scores / temperature + priors, axis=1) for temperature in temperatures)
            truths = np.array([one[np.arange(len(held)), y[held]] for one in logs])
            own -= truths @ weight[held] if WEIGHT else truths.sum(axis=1)
    best, heat = np.unravel_index(losses.argmin(), losses.shape)
    slopes, intercepts = discriminants(X, y, weight)[best]
    return slopes / temperatures[heat], intercepts / temperatures[heat] + priors


def predict_model(model: Discriminant, X: Array) -> Any:
    slopes, intercepts = model
    return softmax(X @ slopes.T + intercepts, axis=1)
