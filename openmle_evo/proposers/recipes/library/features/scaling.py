"""Scalings and expansions of numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import QuantileTransformer, SplineTransformer

from openmle_evo.proposers.recipes.library.constants import Array, Learnt

STEPS: int = 12  # how many ramps a number becomes


def transform(step: Any, key: object, values: Array, learnt: Learnt, training: bool) -> Any:
    """Apply a scikit-learn transformer, as it was fitted on the training rows."""
    if training and values.size:
        learnt[key] = step.fit(values)
    return learnt[key].transform(values) if values.size else values


def unskew(values: Array, learnt: Learnt, training: bool) -> None:
    """Draw in the long tails of skewed columns, in place."""
    if training:
        skewed = np.flatnonzero(pd.DataFrame(values).skew().abs() > 1.5)
        sizes = pd.DataFrame(np.abs(values[:, skewed])).replace(0, np.nan)
        learnt["skewed"] = skewed, sizes.quantile(0.25).to_numpy()
    skewed, units = learnt["skewed"]
    values[:, skewed] = np.arcsinh(values[:, skewed] / units)


def splines(values: Array, filled: Array, learnt: Learnt, training: bool) -> Any:
    """Expand each number into seven quadratic B-splines, evenly spaced over its range."""
    if training:
        learnt["varied"] = np.flatnonzero(pd.DataFrame(values).nunique() > 4)
    step = SplineTransformer(n_knots=6, degree=2)
    return transform(step, "splines", filled[:, learnt["varied"]], learnt, training).astype(np.float32)


def ramps(values: Array, filled: Array, learnt: Learnt, training: bool) -> Array:
    """Expand each number into a row of ramps, one for each slice of its distribution."""
    if training:
        learnt["varied"] = np.flatnonzero(pd.DataFrame(values).nunique() > 2)
    ranks = transform(
        QuantileTransformer(n_quantiles=100), "ranks", filled[:, learnt["varied"]], learnt, training
    )
    return np.hstack([np.clip(STEPS * ranks - step, 0, 1) - 0.5 for step in range(STEPS)], dtype=np.float32)
