"""Global models: one regression for all series, of any step within the horizon on what its origin knew."""

import time

import lightgbm as lgb
import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import SEED, TIME_SHARE, Array, Learnt
from openmle_evo.proposers.recipes.library.features.lags import (
    BOOSTED,
    draw_examples,
    forget_old_steps,
    lag_features,
)
from openmle_evo.proposers.recipes.library.features.series import HORIZON

EXAMPLES_PER_SECOND: int = 30_000
MAX_EXAMPLES: int = 1_000_000  # for memory
PENALTY: float = 10
BOOSTING: dict[str, float | str | bool] = {}
MAX_ROUNDS: int = 300
ABSOLUTE: bool = False
"""Whether errors count by their size, and not by its square."""


def linear_inputs(terms: Array) -> Array:
    return np.column_stack([np.nan_to_num(terms).clip(-100, 100), np.ones(len(terms), np.float32)])


def horizon_groups(ahead: Array) -> Array:
    """Steps that lie about as far ahead share their coefficients."""
    return np.asarray(np.round(1.5 * np.log2(np.minimum(ahead, HORIZON))).astype(int))


def fit_linear(terms: Array, ahead: Array, y: Array, importance: Array, penalty: float) -> Array:
    """Fit a ridge regression for each group. One that has no examples takes the one before it."""
    groups, coefficients = horizon_groups(ahead), [np.zeros(terms.shape[1] + 1)]
    for group in range(horizon_groups(np.array(HORIZON)) + 1):
        X, target = linear_inputs(terms[groups == group]).astype(float), y[groups == group]
        fitted = coefficients[-1]
        for _ in range(5 if len(X) else 0):
            # Reweighting turns squared error into Huber's loss.
            errors = np.abs(target - X @ fitted)
            if ABSOLUTE:
                trust = 1 / np.maximum(errors / (np.median(errors) + 1e-9), 0.3)
            else:
                trust = 1 / np.maximum(errors / (np.quantile(errors, 0.99) + 1e-9), 1)
            weighted = X.T * (importance[groups == group] * trust / trust.mean())
            fitted = np.linalg.solve(weighted @ X + penalty * np.eye(X.shape[1]), weighted @ target)
        coefficients.append(fitted)
    return np.array(coefficients[1:])


def predict_linear(coefficients: Array, terms: Array, ahead: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", linear_inputs(terms), coefficients[horizon_groups(ahead)]))


def tree_inputs(linear: Array, terms: Array, traits: list[Array]) -> Array:
    return np.column_stack([terms, np.array([linear, *traits], np.float32).T])


def fit_trees(X: Array, y: Array, importance: Array, repeats: float, deadline: float) -> lgb.Booster:
    """Boost, at most until the deadline. `repeats` is how many examples share a row, and so its noise."""
    params = BOOSTING | {"seed": SEED, "max_bin": 63, "force_col_wise": True, "verbose": -1}
    params["min_data_in_leaf"] = params["lambda_l2"] = int(float(params["min_data_in_leaf"]) * repeats)
    if ABSOLUTE:
        params |= {"objective": "huber", "alpha": np.median(np.abs(y)) + 1e-9}
    booster = lgb.Booster(params, lgb.Dataset(X, y, params=params).set_weight(importance))
    for done in range(MAX_ROUNDS):
        if booster.update() or (done >= 20 and time.monotonic() > deadline):
            break
    return booster.free_dataset()


def fit_forecaster(model: Learnt, rows: pd.DataFrame, series: Array, columns: Array, seconds: float) -> None:
    if TIME_SHARE < 1:
        seconds *= TIME_SHARE
    if BOOSTED:
        deadline = time.monotonic() + 0.9 * seconds
    count = int(min(max(seconds * EXAMPLES_PER_SECOND, 10_000), MAX_EXAMPLES, len(rows) * min(HORIZON, 20)))
    terms, traits, ahead, y, importance = draw_examples(model, rows, series, columns, count)
    forget_old_steps(model)
    repeats = 1 + count / len(rows)
    model["linear"] = fit_linear(terms, ahead, y, importance, PENALTY * repeats)
    if BOOSTED:
        linear = predict_linear(model["linear"], terms, ahead)
        X = tree_inputs(linear, terms, traits)
        model["trees"] = fit_trees(X, y - linear, importance, repeats, deadline)


def forecast(model: Learnt, rows: pd.DataFrame, series: Array, ahead: Array) -> Array:
    series, origins = series % len(model["history"]), np.full(len(rows), model["history"].shape[1] - 1)
    terms, traits, level, scale = lag_features(model, rows, series, origins, ahead)
    change = predict_linear(model["linear"], terms, ahead)
    if BOOSTED:
        change = change + model["trees"].predict(tree_inputs(change, terms, traits))
    return np.asarray(level + scale * change)
