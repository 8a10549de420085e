"""Scalings and expansions of numbers."""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import Array, Learnt

STEPS: int = 12  # how many ramps a number becomes


def unskew(values: Array, learnt: Learnt, training: bool) -> None:
    """Draw in the long tails of skewed columns, in place."""
    if training:
        skewed = np.flatnonzero(pd.DataFrame(values).skew().abs() > 1.5)
        sizes = pd.DataFrame(np.abs(values[:, skewed])).replace(0, np.nan)
        learnt["skewed"] = skewed, sizes.quantile(0.25).to_numpy()
    skewed, units = learnt["skewed"]
    values[:, skewed] = np.arcsinh(values[:, skewed] / units)


def fill_gaps(values: Array, learnt: Learnt, training: bool) -> Array:
    """Fill gaps with the mean, and add columns that say where they were."""
    empty = np.isnan(values)
    if training:
        learnt["gaps"] = pd.DataFrame(values).mean().fillna(0).to_numpy(), empty.any(axis=0)
    means, gappy = learnt["gaps"]
    return np.hstack([np.where(empty, means, values), empty[:, gappy]])


def standardise(values: Array, key: object, learnt: Learnt, training: bool) -> Array:
    """Give each column a mean of 0 and a variance of 1."""
    if training:
        mean, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        learnt[key] = mean, np.where(spread > 1e-12 * np.abs(mean), spread, 1)
    mean, spread = learnt[key]
    return np.asarray((values - mean) / spread)


def ranks(values: Array, learnt: Learnt, training: bool) -> Array:
    """Replace each number by its quantile among the training rows, from 0 to 1."""
    if training:
        learnt["quantiles"] = []
        for quantiles in np.quantile(values[:20_000], np.linspace(0, 1, 100), axis=0).T:
            points, firsts, ties = np.unique(quantiles, return_index=True, return_counts=True)
            levels = (firsts + (ties - 1) / 2) / 99
            levels[-1], levels[0] = 1, 0
            learnt["quantiles"].append((points, levels))
    found = [np.interp(column, *known) for column, known in zip(values.T, learnt["quantiles"], strict=True)]
    return np.reshape(found, values.T.shape).T


def splines(values: Array, filled: Array, learnt: Learnt, training: bool) -> Array:
    """Expand each number into seven quadratic B-splines, evenly spaced over its range."""
    if training:
        varied = np.flatnonzero(pd.DataFrame(values).nunique() > 4)
        learnt["splines"] = varied, filled[:, varied].min(axis=0), np.ptp(filled[:, varied], axis=0)
    varied, low, span = learnt["splines"]
    places = np.clip(5 * (filled[:, varied] - low) / span, 0, 5).astype(np.float32)
    away = (np.abs(places + 0.5 - knot) for knot in range(7))
    return np.hstack([np.where(d < 0.5, 0.75 - d**2, np.maximum(1.5 - d, 0) ** 2 / 2) for d in away])


def ramps(values: Array, filled: Array, learnt: Learnt, training: bool) -> Array:
    """Expand each number into a row of ramps, one for each slice of its distribution."""
    if training:
        learnt["varied"] = np.flatnonzero(pd.DataFrame(values).nunique() > 2)
    places = STEPS * ranks(filled[:, learnt["varied"]], learnt, training).astype(np.float32)
    return np.hstack([np.clip(places - step, 0, 1) - 0.5 for step in range(STEPS)])
