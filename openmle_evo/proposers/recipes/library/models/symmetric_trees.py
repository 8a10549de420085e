"""CatBoost: boosted symmetric trees, with its own encoding of categories."""

import time
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoost, Pool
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


def pool(X: Array, categorical: int, y: Array | None = None, weight: Array | None = None) -> Pool:
    """Mark the first columns as categories, which CatBoost takes only as integers."""
    frame = pd.DataFrame(X).astype(dict.fromkeys(range(categorical), int))
    return Pool(frame, y, cat_features=list(range(categorical)), weight=weight)


def fit_model(X: Array, y: Array, weight: Array, seconds: float, categorical: int = 0) -> list[CatBoost]:
    """Fit up to four models, as time allows, each stopped early on rows of its own."""
    affordable = seconds / (STEP_SECONDS + ROW_SECONDS * len(y))
    rounds = int(min(max(affordable, 40), NUM_ROUNDS))
    params = PARAMS | {"iterations": rounds, "learning_rate": max(LEARNING_RATE, min(0.3, 25 / rounds))}
    params |= {"random_seed": SEED, "verbose": False, "allow_writing_files": False, "allow_const_label": True}
    if KIND == "multiclass":
        params["classes_count"] = int(y.max()) + 1
    if LARGE:
        deadline = time.monotonic() + seconds
        in_time = SimpleNamespace(
            after_iteration=lambda info: info.iteration < 10 or time.monotonic() < deadline
        )
    if RECIPE.get("categories") == "native":
        data = pool(X, categorical, y, weight)
    else:
        data = Pool(X, y, weight=weight)
    models: list[CatBoost] = []
    for fit, held in list(KFold(min(len(y), 8 if len(y) < 15_000 else 20), shuffle=True).split(X))[:4]:
        if not REGRESSION:
            fit = np.union1d(fit, np.unique(y, return_index=True)[1])  # every model must know every class
        model = CatBoost(params | {"early_stopping_rounds": 30})
        if LARGE:
            model.fit(data.slice(fit), eval_set=data.slice(held), callbacks=[in_time])
        else:
            model.fit(data.slice(fit), eval_set=data.slice(held))
        models.append(model)
        affordable -= model.tree_count_ + 30
        if affordable < model.tree_count_:
            break
        if LARGE and time.monotonic() > deadline - seconds / 2:
            break
    return models


def predict_model(model: list[CatBoost], X: Array) -> Any:
    if RECIPE.get("categories") == "native":
        X = pool(X, len(model[0].get_cat_feature_indices()))
    if REGRESSION:
        return np.mean([one.predict(X) for one in model], axis=0)
    return np.mean([one.predict(X, "Probability") for one in model], axis=0)
