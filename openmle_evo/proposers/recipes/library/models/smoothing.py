"""Exponential smoothing of each series, once its seasons are taken out: theta, or a damped trend."""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import RECIPE, Array, Learnt

WINDOW: int = 200  # the latest steps, to which the smoothing is fitted
SEASONAL_CYCLES: int = 6
DAMPING: float = 0.9
CELLS_PER_SECOND: int = 2_000_000


def seasonal_profile(history: Array, season: int) -> Array:
    """Average the latest cycles less their moving average, and shrink that as far as the cycles disagree."""
    latest = pd.DataFrame(history[:, -season * SEASONAL_CYCLES :].T)
    detrended = latest - latest.rolling(season, min_periods=1, center=True).mean()
    phases = detrended.groupby(np.arange(-len(latest), 0) % season)
    noise = (phases.var() / phases.count()).mean()
    profile = phases.mean() - phases.mean().mean()
    return np.asarray((profile * (1 - noise / profile.var()).clip(0)).fillna(0).to_numpy().T)


def smooth(history: Array) -> tuple[Array, Array]:
    """Give each series' last level and trend, under the rates that best forecast it one step ahead."""
    alpha = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1])[:, None]
    if RECIPE["trend"] == "damped":
        alpha, beta = alpha.repeat(3, axis=0), np.tile([0, 0.05, 0.2], len(alpha))[:, None]
    start = pd.DataFrame(history.T).bfill()[:5].mean().to_numpy()
    level = np.tile(start, (len(alpha), 1))
    trend, loss = np.zeros_like(level), np.zeros_like(level)
    for values in history.T:
        if RECIPE["trend"] == "damped":
            trend *= DAMPING
            level += trend
        error = np.nan_to_num(values - level)
        level += alpha * error
        if RECIPE["trend"] == "damped":
            trend += alpha * beta * error
        loss += error**2
    best = loss.argmin(axis=0), np.arange(len(history))
    if RECIPE["trend"] == "theta":
        # The theta method drifts by half the slope of a line through the series.
        steps = np.where(np.isfinite(history), np.arange(history.shape[1]), np.nan)
        steps -= np.nanmean(steps, axis=1, keepdims=True)
        trend += np.nansum(steps * history, axis=1) / (np.nansum(steps**2, axis=1) + 1) / 2
    return level[best], trend[best]


def fit_forecaster(model: Learnt, rows: pd.DataFrame, series: Array, columns: Array, seconds: float) -> None:
    window = int(min(WINDOW, max(20, seconds * CELLS_PER_SECOND / len(model["history"]))))
    longest = max(model["seasons"], default=1)
    history = model.pop("history")[:, -max(window, longest * SEASONAL_CYCLES) :]
    model["profiles"] = []
    for season in model["seasons"]:
        model["profiles"].append(profile := seasonal_profile(history, season))
        history = history - profile[:, np.arange(-history.shape[1], 0) % season]
    model["level"], model["trend"] = smooth(history[:, -window:])


def forecast(model: Learnt, rows: pd.DataFrame, series: Array, ahead: Array) -> Array:
    steps = DAMPING * (1 - DAMPING**ahead) / (1 - DAMPING) if RECIPE["trend"] == "damped" else ahead
    seasonal = sum(profile[series, (ahead - 1) % profile.shape[1]] for profile in model["profiles"])
    return np.asarray(model["level"][series] + steps * model["trend"][series] + seasonal)
