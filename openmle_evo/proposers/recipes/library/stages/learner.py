"""The stages of a program that learns a model from a matrix of features."""

import time
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from openmle_evo.proposers.recipes.library.constants import (
    CATEGORICAL,
    CLASSES,
    FORM,
    KIND,
    LARGE,
    ONE_THREAD,
    RECIPE,
    REGRESSION,
    SAMPLED,
    SEED,
    SEVERAL,
    TARGET,
    TARGETS,
    TIME_SHARE,
    TUNED,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.encode import encode

# These stand for those of the recipe's family.
from openmle_evo.proposers.recipes.library.models.boosting import fit_model, predict_model
from openmle_evo.proposers.recipes.library.stages.sampling import choose_rows
from openmle_evo.proposers.recipes.library.stages.thresholds import (
    best_divisors,
    best_threshold,
    grade_cuts,
    label_thresholds,
)

BALANCE: float = 0.5
THRESHOLD: float = 0.5


def fit_labels(
    X: Array, y: Array, weight: Array, seconds: float, categorical: int
) -> tuple[list[Any], Array]:
    """Fit a model for each label, or None where the label never varies."""
    models: list[Any] = [None] * y.shape[1]
    held_out = y.astype(float)
    for i in np.flatnonzero(y.std(axis=0)):
        if TUNED:
            models[i], both = fit_model(X, y[:, i], weight, seconds / len(models), categorical)
            held_out[:, i] = both[:, 1]
        else:
            models[i] = fit_model(X, y[:, i], weight, seconds / len(models), categorical)
    return models, held_out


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
        features = {name: values[chosen] for name, values in features.items()}
    weight = rows[WEIGHT].to_numpy(float) / rows[WEIGHT].mean()
    model: Learnt = {}
    if REGRESSION:
        y = rows[TARGETS].to_numpy(float) if SEVERAL else rows[TARGET].to_numpy(float)
        if RECIPE["target"] != "plain":
            floor = model["floor"] = np.minimum(y.min(axis=0), 0)
            y = np.log1p(y - floor) if RECIPE["target"] == "log" else np.sqrt(y - floor)
        if RECIPE["target"] != "plain" or RECIPE.get("linear_tree"):
            model["bounds"] = y.min(axis=0), y.max(axis=0)
        model["centre"], model["spread"] = y.mean(axis=0), y.std(axis=0) + 1e-30
        y = (y - model["centre"]) / model["spread"]
    elif KIND == "multilabel":
        y = (rows[TARGETS] == CLASSES[1]).to_numpy(int)
    else:
        y, model["classes"] = pd.factorize(pd.Index(CLASSES).get_indexer(pd.Index(rows[TARGET])), sort=True)
    if KIND == "multiclass":
        goal = np.eye(y.max() + 1, dtype=np.float32)[y]
    else:
        goal = y.reshape(len(y), -1).astype(np.float32)
    X = encode(rows, features, learnt=model, training=True, goal=goal, weight=weight)
    categorical = len(model["values"]) if CATEGORICAL else 0
    if LARGE:
        seconds = max(deadline - time.monotonic(), seconds / 4)
    if KIND == "multilabel":
        model["first row"] = y[0]
        model["fitted"], held_out = fit_labels(X, y, weight, seconds, categorical)
        if TUNED:
            model["thresholds"] = label_thresholds(y, held_out, weight)
    elif SEVERAL:
        model["fitted"] = [fit_model(X, one, weight, seconds / len(TARGETS), categorical) for one in y.T]
    elif REGRESSION:
        model["fitted"] = fit_model(X, y, weight, seconds, categorical)
    else:
        if y.any():  # one class leaves nothing to learn
            model["fitted"], held_out = fit_model(X, y, weight, seconds, categorical)
            if RECIPE.get("ordered"):
                model["cuts"] = grade_cuts(y, held_out @ model["classes"], weight)
            elif TUNED and KIND == "binary":
                model["threshold"] = best_threshold(y, held_out[:, 1], weight)
            elif TUNED:
                model["divisors"] = best_divisors(y, held_out, weight)
            elif RECIPE.get("balance"):
                model["divisors"] = np.bincount(y, weight) ** BALANCE
        if FORM == "probability" and KIND == "multiclass":
            model["unseen"] = 0.5 / len(y)  # the chance of a class that these rows lack
    return model


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    X = encode(rows, features, learnt=model)
    if REGRESSION:
        if SEVERAL:
            scores = np.column_stack([predict_model(one, X) for one in model["fitted"]])
        else:
            scores = predict_model(model["fitted"], X)
        values = scores.astype(float) * model["spread"] + model["centre"]
        if RECIPE["target"] == "log":
            return np.expm1(values.clip(*model["bounds"])) + model["floor"]
        if RECIPE["target"] == "sqrt":
            return np.square(values.clip(*model["bounds"])) + model["floor"]
        return values.clip(*model["bounds"]) if RECIPE.get("linear_tree") else values
    if KIND == "multilabel":
        chances = np.tile(model["first row"].astype(float), (len(rows), 1))
        for i, one in enumerate(model["fitted"]):
            if one is not None:
                chances[:, i] = predict_model(one, X)[:, 1]
        if FORM == "probability":
            return chances.clip(1e-5, 1 - 1e-5)
        return np.where(
            chances >= model["thresholds"] if TUNED else chances > THRESHOLD, CLASSES[1], CLASSES[0]
        )
    if FORM == "probability" and KIND == "binary":
        if "fitted" not in model:
            return model["classes"].repeat(len(rows)).astype(float).clip(1e-6, 1 - 1e-6)
        return predict_model(model["fitted"], X)[:, 1].astype(float).clip(1e-6, 1 - 1e-6)
    if FORM == "probability":
        chances = np.full((len(rows), len(CLASSES)), model["unseen"])
        chances[:, model["classes"]] = predict_model(model["fitted"], X) + 1e-6 if "fitted" in model else 1
        return chances / chances.sum(axis=1, keepdims=True)
    labels = np.array(CLASSES)[model["classes"]]
    if "fitted" not in model:
        return labels.repeat(len(rows))
    chances = predict_model(model["fitted"], X)
    if RECIPE.get("ordered"):
        return labels[np.searchsorted(model["cuts"], chances @ model["classes"])]
    if TUNED and KIND == "binary":
        return np.where(chances[:, 1] >= model["threshold"], labels[1], labels[0])
    if RECIPE.get("balance"):
        return labels[(chances / model["divisors"]).argmax(axis=1)]
    return labels[chances.argmax(axis=1)]
