"""Gradient-boosted trees."""

import time
from typing import Any

import lightgbm as lgb
import numpy as np
from sklearn.model_selection import KFold

from openmle_evo.proposers.recipes.library.constants import (
    KIND,
    LARGE,
    RECIPE,
    REGRESSION,
    ROW_SECONDS,
    SEED,
    STEP_SECONDS,
    Array,
)

LEARNING_RATE: float = 0.04  # raised if time is short
NUM_ROUNDS: int = 1500  # at most
PARAMS: dict[str, Any] = {}

Boosters = list[tuple[float, lgb.Booster]]
"""Each with its share of the prediction."""


def predict_model(model: Boosters, X: Array) -> Any:
    mean = np.sum([share * np.asarray(booster.predict(X)) for share, booster in model], axis=0)
    return mean if REGRESSION or KIND == "multiclass" else np.column_stack([1 - mean, mean])


def fit_model(X: Array, y: Array, weight: Array, seconds: float, categorical: int = 0) -> Boosters:
    """Fit LightGBM, with the number of rounds found by early stopping."""
    params = PARAMS | {"seed": SEED, "bagging_freq": 1, "force_col_wise": True, "verbose": -1}
    if KIND == "multiclass":
        params["num_class"] = int(y.max()) + 1
    if LARGE:
        deadline, checked = time.monotonic() + seconds, min(len(y) // 10 + 1, 100_000)
        data = lgb.Dataset(X[checked:], y[checked:], weight=weight[checked:])
    else:
        data = lgb.Dataset(X, y, weight=weight, free_raw_data=False)
    if RECIPE.get("categories") == "native":
        data.set_categorical_feature(list(range(categorical)))
    rounds = min(max(seconds / (STEP_SECONDS + ROW_SECONDS * len(y)), 40), NUM_ROUNDS)
    rate = max(LEARNING_RATE, min(0.25, 15 / rounds))
    if LARGE:

        def stop_in_time(state: lgb.callback.CallbackEnv) -> None:
            if time.monotonic() > deadline and state.iteration >= 10:
                raise lgb.callback.EarlyStopException(state.iteration, state.evaluation_result_list or [])

        booster = lgb.train(
            params | {"learning_rate": rate},
            data,
            NUM_ROUNDS,
            valid_sets=[data.create_valid(X[:checked], y[:checked], weight=weight[:checked])],
            callbacks=[lgb.early_stopping(50, verbose=False), stop_in_time],
        )
        return [(1, booster)]
    # Scouts find where to stop, in long steps on held-out rows. Then walk as far in short steps on all rows.
    stride = max(rate, 0.12)
    folds = list(KFold(min(len(y), 5), shuffle=True).split(X))[: 3 if len(y) < 3500 else 1]
    curve: Any = lgb.cv(
        params | {"learning_rate": stride}, data, int(rounds * rate / stride) + 1, folds,
        callbacks=[lgb.early_stopping(20, verbose=False)], return_cvbooster=True,
    )  # fmt: skip
    scouts = curve["cvbooster"]
    steps = len(next(iter(curve.values())))
    booster = lgb.train(params | {"learning_rate": rate}, data, int(1.1 * steps * stride / rate))
    return [(0.7, booster), *((0.3 / len(folds), scout) for scout in scouts.boosters)]
