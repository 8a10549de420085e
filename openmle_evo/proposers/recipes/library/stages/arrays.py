"""The stages of a program whose answer is an array: it learns each cell from the input's cells around it."""

import time
from typing import Any

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    LARGE,
    SEED,
    TARGET,
    TIME_SHARE,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.cells import (
    INPUT,
    SHAPE,
    answer_shape,
    as_planes,
    cell_features,
    learn_layout,
    read_target,
    surroundings,
)

# These stand for those of the recipe's family.
from openmle_evo.proposers.recipes.library.models.network import fit_model, predict_model
from openmle_evo.proposers.recipes.library.stages.sampling import MAX_ROWS, MIN_ROWS, ROWS_PER_SECOND

AVERAGE: str = "mean"


def sample_cells(
    rows: pd.DataFrame, inputs: list[Array], count: int, model: Learnt
) -> tuple[Array, Array, Array]:
    """Draw about `count` cells, from as many rows as leave each a fiftieth of its own."""
    usable = learn_layout(rows, inputs, model)
    usable = usable[: max(8, 50 * count // inputs[usable[0]][..., 0].size)]
    X, y, depth = [], [], model["outputs"]
    for i in usable:
        target = as_planes(read_target(rows[TARGET][i]))
        cells = np.random.randint(
            target[..., 0].size, size=min(count // len(usable) + 1, 2 * target[..., 0].size)
        )
        patches, wider = surroundings(inputs[i], target.shape[:2], model["channels"])
        X.append(cell_features(patches, wider, cells))
        y.append(target.reshape(-1, target.shape[2])[cells][:, np.arange(depth) % target.shape[2]])
    weight = np.repeat(rows[WEIGHT][usable].to_numpy(float), list(map(len, y))) + 1e-12
    if WEIGHT:
        weight /= weight.mean()
    return np.vstack(X), np.vstack(y), weight


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    if not INPUT:
        # With nothing laid out as the answer is, give every row the same one.
        targets = [read_target(path) for path in rows[TARGET][:500]]
        cells = np.stack(targets) if SHAPE else np.concatenate([target.ravel() for target in targets])
        return {"usual": np.median(cells, axis=0) if AVERAGE == "median" else cells.mean(axis=0)}
    np.random.seed(SEED)
    if TIME_SHARE < 1:
        seconds *= TIME_SHARE
    if LARGE:
        deadline = time.monotonic() + seconds
    model: Learnt = {}
    count = int(min(max(seconds * ROWS_PER_SECOND, MIN_ROWS), MAX_ROWS))
    X, y, weight = sample_cells(rows, features["planes"], count, model)
    model["middle"], model["scale"] = (
        X.mean(axis=0, dtype=float).astype(np.float32),
        X[::7].std(axis=0) + 1e-6,
    )
    model["centre"], model["spread"] = y.mean(axis=0, dtype=float), y.std(dtype=float) + 1e-30
    X, y = (X - model["middle"]) / model["scale"], (y - model["centre"]) / model["spread"]
    if LARGE:
        seconds = max(deadline - time.monotonic(), seconds / 4)
    model["fitted"] = [fit_model(X, channel, weight, seconds / y.shape[1]) for channel in y.T]
    return model


def predict_array(model: Learnt, planes: Array) -> Any:
    """Predict one row's cells, some thousands at a time."""
    if not SHAPE and planes.size == 1:  # unreadable, so its shape is unknown
        return model["centre"].mean()
    shape = tuple(SHAPE) if SHAPE else answer_shape(model, planes)
    patches, wider = surroundings(planes, (*shape, 1)[:2], model["channels"])
    parts = []
    for cells in np.array_split(np.arange(wider[0].size), wider[0].size // 2000 + 1):
        X = (cell_features(patches, wider, cells) - model["middle"]) / model["scale"]
        parts.append(np.column_stack([predict_model(one, X) for one in model["fitted"]]))
    return (np.vstack(parts) * model["spread"] + model["centre"]).astype(np.float32).reshape(shape)


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> list[Array]:
    if not INPUT:
        return [model["usual"]] * len(rows)
    return [predict_array(model, planes) for planes in features["planes"]]
