"""Extra trees and random forests."""

from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

from openmle_evo.proposers.recipes.library.constants import (
    RECIPE,
    REGRESSION,
    ROW_SECONDS,
    SEED,
    STEP_SECONDS,
    Array,
)

N_ESTIMATORS: int = 120  # at most
MIN_SAMPLES_LEAF: int = 3
MAX_FEATURES: float = 0.4


def flatten(trees: list[Any]) -> tuple[Array, ...]:
    """Pack the trees into a few arrays, which are far smaller, and quicker for one row, than the forest.

    A node's left child is the next node. `links` has its right child, or for a leaf ~(its row of `values`).
    """
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    links = np.concatenate(
        [t.children_right + root for t, root in zip(trees, roots, strict=True)], dtype=np.int32
    )
    columns = np.concatenate([tree.feature for tree in trees], dtype=np.int32)
    links[columns < 0] = ~np.arange((columns < 0).sum())
    exact = np.concatenate([tree.threshold for tree in trees])
    cuts = exact.astype(np.float32)
    cuts = np.where(
        cuts > exact, np.nextafter(cuts, -np.inf), cuts
    )  # rounded down, every row goes the same way
    values = np.concatenate([tree.value[tree.feature < 0, 0] for tree in trees], dtype=np.float32)
    return roots, links, columns, cuts, values


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> tuple[Array, ...]:
    """Grow as many trees as there is time for."""
    trees = min(max(int(seconds / (STEP_SECONDS + ROW_SECONDS * len(y))), 30), N_ESTIMATORS)
    if RECIPE["splits"] == "random":
        forest = ExtraTreesRegressor(trees) if REGRESSION else ExtraTreesClassifier(trees)
    else:
        forest = RandomForestRegressor(trees) if REGRESSION else RandomForestClassifier(trees)
    forest.set_params(
        min_samples_leaf=MIN_SAMPLES_LEAF, max_features=MAX_FEATURES, n_jobs=-1, random_state=SEED
    )
    forest.fit(X, y, weight)
    return flatten([tree.tree_ for tree in forest])


def predict_model(model: tuple[Array, ...], X: Array) -> Array:
    """Walk down all the trees at once."""
    roots, links, columns, cuts, values = model
    means = []
    for chunk in np.array_split(X, len(X) // 500 + 1):
        nodes = np.repeat(roots, len(chunk))
        walking = np.flatnonzero(links[nodes] >= 0)
        while len(walking):
            at = nodes[walking]
            at = np.where(chunk[walking % len(chunk), columns[at]] <= cuts[at], at + 1, links[at])
            nodes[walking] = at
            walking = walking[links[at] >= 0]
        means.append(values[~links[nodes]].reshape(len(roots), len(chunk), -1).mean(axis=0, dtype=float))
    return np.vstack(means)[:, 0] if REGRESSION else np.vstack(means)
