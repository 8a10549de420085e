"""The stages of a program that learns a model from a matrix of features."""

import time
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from openmle_evo.proposers.recipes.library.constants import (
    CATEGORICAL,
    KIND,
    LARGE,
    ONE_THREAD,
    REGRESSION,
    SAMPLED,
    SEED,
    SEVERAL,
    TARGETS,
    TIME_SHARE,
    WEIGHT,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.encode import encode

# These stand for those of the recipe's family.
from openmle_evo.proposers.recipes.library.models.boosting import fit_model, predict_model
from openmle_evo.proposers.recipes.library.stages.sampling import choose_rows
from openmle_evo.proposers.recipes.library.stages.targets import decode_targets, encode_targets


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    np.random.seed(SEED)
    if ONE_THREAD:
        threadpool_limits(1)  # in steps this small, threads cost more than they save
    if TIME_SHARE < 1:
        seconds *= TIME_SHARE
    if LARGE:
        deadline = time.monotonic() + seconds
    if SAMPLED or WEIGHT:
        chosen = choose_rows(rows, seconds)
        rows = rows.iloc[chosen]
        features = {name: values.take(chosen, axis=0) for name, values in features.items()}
    weight = rows[WEIGHT].to_numpy(float) / rows[WEIGHT].mean()
    model: Learnt = {}
    y = encode_targets(rows, model)
    if KIND == "multiclass":
        goal = np.eye(y.max() + 1, dtype=np.float32)[y]
    else:
        goal = y.reshape(len(y), -1).astype(np.float32)
    X = encode(rows, features, learnt=model, training=True, goal=goal, weight=weight)
    categorical = len(model["values"]) if CATEGORICAL else 0
    if LARGE:
        seconds = max(deadline - time.monotonic(), seconds / 4)
    if KIND == "multilabel":
        # A label that never varies gets no model.
        model["first row"], each = y[0], seconds / len(TARGETS)
        model["fitted"] = [fit_model(X, one, weight, each, categorical) if one.std() else None for one in y.T]
    elif SEVERAL:
        model["fitted"] = [fit_model(X, one, weight, seconds / len(TARGETS), categorical) for one in y.T]
    elif REGRESSION:
        model["fitted"] = fit_model(X, y, weight, seconds, categorical)
    else:
        model["fitted"] = fit_model(X, y, weight, seconds, categorical) if y.any() else None
    return model


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    X = encode(rows, features, learnt=model)
    if KIND == "multilabel":
        outputs = np.tile(model["first row"].astype(float), (len(rows), 1))
        for i, one in enumerate(model["fitted"]):
            if one is not None:
                outputs[:, i] = predict_model(one, X)[:, 1]
    elif SEVERAL:
        outputs = np.column_stack([predict_model(one, X) for one in model["fitted"]])
    elif REGRESSION:
        outputs = predict_model(model["fitted"], X)
    else:
        # One class leaves nothing to learn.
        outputs = np.ones((len(rows), 1)) if model["fitted"] is None else predict_model(model["fitted"], X)
    return decode_targets(outputs, model)
