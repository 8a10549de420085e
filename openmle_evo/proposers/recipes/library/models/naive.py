"""The naive and seasonal naive forecasts."""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import RECIPE, Array, Learnt

AVERAGED: int = 1  # cycles


def fit_forecaster(model: Learnt, rows: pd.DataFrame, series: Array, columns: Array, seconds: float) -> None:
    if RECIPE["season"] == "none":
        season = 1
    elif RECIPE["season"] == "shortest":
        season = min(model["seasons"], default=1)
    else:
        season = max(model["seasons"], default=1)
    history = model.pop("history")[:, -season * AVERAGED :]
    phases = np.arange(-history.shape[1], 0) % season
    cycle = pd.DataFrame(history.T).groupby(phases).mean()
    model["cycle"] = cycle.fillna(pd.Series(history[:, -1])).to_numpy().T


def forecast(model: Learnt, rows: pd.DataFrame, series: Array, ahead: Array) -> Array:
    return np.asarray(model["cycle"][series, (ahead - 1) % model["cycle"].shape[1]])
