"""Turn a task's targets into what a model learns, and its outputs into what `predict` returns.

| Task | `encode_targets` gives | `decode_targets` takes |
|---|---|---|
| Regression | Standardised numbers, with a column for each target if `SEVERAL` | The same |
| Multilabel | 0 or 1, with a column for each label | A probability for each label |
| Binary, multiclass | Indices into `model["classes"]`, those that the rows have | A probability for each |
"""

from typing import Any

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    CLASSES,
    FORM,
    KIND,
    LARGE,
    METRIC,
    RECIPE,
    REGRESSION,
    SEVERAL,
    TARGET,
    TARGETS,
    Array,
    Learnt,
)


def encode_targets(rows: pd.DataFrame, model: Learnt) -> Any:
    """Give the targets as an array, and note in `model` how to undo that."""
    if REGRESSION:
        y = rows[TARGETS].to_numpy(float) if SEVERAL else rows[TARGET].to_numpy(float)
        if METRIC == "rmsle" or RECIPE.get("target") in ("log", "sqrt"):
            floor = model["floor"] = np.minimum(y.min(axis=0), 0)
            y = np.sqrt(y - floor) if RECIPE.get("target") == "sqrt" else np.log1p(y - floor)
        if METRIC == "rmsle" or RECIPE.get("target") in ("log", "sqrt") or RECIPE.get("linear_tree"):
            model["bounds"] = y.min(axis=0), y.max(axis=0)
        model["centre"], model["spread"] = y.mean(axis=0), y.std(axis=0) + 1e-30
        return (y - model["centre"]) / model["spread"]
    if KIND == "multilabel":
        return (rows[TARGETS] == CLASSES[1]).to_numpy(int)
    y, model["classes"] = pd.factorize(pd.Index(CLASSES).get_indexer(pd.Index(rows[TARGET])), sort=True)
    model["unseen"] = 0.5 / len(y)  # the probability of a class that these rows lack
    return y


def decode_targets(outputs: Array, model: Learnt) -> Any:
    """Turn a model's outputs into predictions."""
    if REGRESSION:
        values = outputs.astype(float) * model["spread"] + model["centre"]
        if RECIPE.get("target") == "sqrt":
            return np.square(values.clip(*model["bounds"])) + model["floor"]
        if METRIC == "rmsle" or RECIPE.get("target") == "log":
            return np.expm1(values.clip(*model["bounds"])) + model["floor"]
        return values.clip(*model["bounds"]) if RECIPE.get("linear_tree") else values
    if KIND == "multilabel":
        return outputs.astype(float).clip(1e-5, 1 - 1e-5)
    if FORM == "label" and len(CLASSES) > (50 if LARGE else 500):
        # Probabilities for so many classes would take too much memory.
        return np.array(CLASSES)[model["classes"]][outputs.argmax(axis=1)]
    probabilities = np.full((len(outputs), len(CLASSES)), model["unseen"])
    probabilities[:, model["classes"]] = outputs + 1e-6
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities[:, 1] if KIND == "binary" and FORM == "probability" else probabilities


def count_outputs(y: Array, model: Learnt) -> int:
    """Say how many outputs a network needs."""
    return int(y[0].size) if REGRESSION or KIND == "multilabel" else len(model["classes"])


def decode_logits(logits: Any, model: Learnt) -> Any:
    """Turn the tensor that a network gives into predictions."""
    logits = logits.cpu().double()
    if REGRESSION:
        return decode_targets(logits.numpy() if SEVERAL else logits.numpy()[:, 0], model)
    if KIND == "multilabel":
        return decode_targets(logits.sigmoid().numpy(), model)
    return decode_targets(logits.softmax(1).numpy(), model)
