"""The stages of a forecast. The model keeps each series' history, so a row needs only its series and time."""

from typing import Any

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    RECIPE,
    SEVERAL,
    TARGET,
    TARGETS,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.series import (
    fill_gaps,
    find_seasons,
    index_series,
    locate,
    to_matrix,
)

# These stand for those of the recipe's family.
from openmle_evo.proposers.recipes.library.models.autoregression import fit_forecaster, forecast


def fit_target(rows: pd.DataFrame, y: Array, seconds: float) -> Learnt:
    model, series, columns = index_series(rows)
    model["lowest"] = 0 if y.min() >= 0 else -np.inf
    if RECIPE.get("target") == "log":
        y = np.sign(y) * np.log1p(np.abs(y))
        model["largest"] = np.abs(y).max() + 5
    history = to_matrix(model, series, columns, y)
    model["seasons"] = find_seasons(history)
    model["history"] = fill_gaps(history, min(model["seasons"], default=1))
    model["known"] = model["history"].astype(np.float32)
    fit_forecaster(model, rows, series, columns, seconds)
    return model


def predict_target(model: Learnt, rows: pd.DataFrame) -> Array:
    series, ahead = locate(model, rows)
    # A step that is known needs no forecast.
    past = model["known"][series, (ahead - 1).clip(-model["known"].shape[1], -1)]
    y = np.where((ahead < 1) & np.isfinite(past), past, forecast(model, rows, series, ahead.clip(1)))
    if RECIPE.get("target") == "log":
        y = np.sign(y) * np.expm1(np.minimum(np.abs(y), model["largest"]))
    return np.asarray(np.maximum(y, model["lowest"]))


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Any:
    if SEVERAL:
        return [fit_target(rows, rows[name].to_numpy(float), seconds / len(TARGETS)) for name in TARGETS]
    return fit_target(rows, rows[TARGET].to_numpy(float), seconds)


def predict(model: Any, rows: pd.DataFrame, features: Features) -> Array:
    if SEVERAL:
        return np.column_stack([predict_target(one, rows) for one in model])
    return predict_target(model, rows)
