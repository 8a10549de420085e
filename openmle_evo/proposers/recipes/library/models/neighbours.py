"""Nearest neighbours."""

from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import NearestNeighbors

from openmle_evo.proposers.recipes.library.constants import REGRESSION, WEIGHT, Array, Learnt

N_NEIGHBORS: int = 20
RELEVANCE: float = 0.75


def average(model: Learnt, distances: Array, nearest: Array) -> Any:
    """Average the neighbours' targets, by closeness."""
    closeness = model["weight"][nearest] / (distances + 1e-4) if WEIGHT else 1 / (distances + 1e-4)
    closeness /= closeness.sum(axis=1, keepdims=True)
    wanted = model["wanted"]
    mean: Any = sum(share[:, None] * wanted[rows] for share, rows in zip(closeness.T, nearest.T, strict=True))
    return mean[:, 0] if REGRESSION else 0.98 * mean + 0.02 * wanted.mean(axis=0)


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> Learnt:
    """Index the training rows."""
    model: Learnt = {"wanted": y[:, None] if REGRESSION else np.eye(y.max() + 1, dtype=np.float32)[y]}
    if WEIGHT:
        model["weight"] = weight
    if RELEVANCE:
        # Distance counts for more along the columns that a quick forest finds useful.
        probe = ExtraTreesRegressor(20, min_samples_leaf=5, max_features=min(0.5, 40 / X.shape[1]))
        probe.fit(X[:5000], model["wanted"][:5000].squeeze(), weight[:5000])
        stretch = (probe.feature_importances_ + 1e-6) ** RELEVANCE / (X.std(axis=0) + 0.2)
        model["stretch"] = stretch.astype(np.float32)
        X = X * model["stretch"]
    # Without the jitter, rounding would break ties, and differently from one batch of rows to the next.
    jitter = np.random.normal(0, 1e-5, X.shape).astype(np.float32)
    model["index"] = NearestNeighbors(n_neighbors=min(len(y), N_NEIGHBORS), algorithm="brute").fit(X + jitter)
    return model


def predict_model(model: Learnt, X: Array) -> Any:
    return average(model, *model["index"].kneighbors(X * model["stretch"] if RELEVANCE else X))
