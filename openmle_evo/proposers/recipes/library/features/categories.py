"""Features made from categories."""

import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from openmle_evo.proposers.recipes.library.constants import (
    CODES,
    RECIPE,
    SPARSE,
    TREES,
    WEIGHT,
    Array,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.columns import strongest
from openmle_evo.proposers.recipes.library.features.scaling import transform

FEW: int = 16  # a category with more values is many-valued
SMOOTHING: float = 4.0  # a category's mean target is shrunk as if by so many average rows


def finest(categories: list[Array], count: int) -> Array:
    """Find the categories with the most values."""
    return np.argsort([-len(set(column)) for column in categories], kind="stable")[:count]


def crosses(categories: list[Array], learnt: Learnt, training: bool) -> list[Array]:
    """Join the five categories with the most values, two by two."""
    if training:
        learnt["crossed"] = finest(categories, 5)
    return [categories[a] + "|" + categories[b] for a, b in combinations(learnt["crossed"], 2)]


def add_code_pieces(
    rows: pd.DataFrame, numbers: list[Array], categories: list[Array], learnt: Learnt, training: bool
) -> None:
    """Split short codes such as A/12/B, which say more piece by piece."""
    if training:
        learnt["codes"] = [name for name in CODES if rows[name].str.len().mean() < 25]
    for name in learnt["codes"]:
        places, codes = pd.factorize(rows[name].to_numpy(object, na_value=""))
        pieces = [[*re.findall(r"\d+|[^\W\d_]+", code), "", "", ""][:3] for code in codes]
        for place, piece in enumerate(np.array(pieces, object).T):
            number = np.array([float(text[:15]) if text.isdecimal() else np.nan for text in piece])
            if training:
                numeric = np.isfinite(number).sum() > np.count_nonzero(piece) / 2
                learnt[name, place] = numeric, 1 < len(set(piece) - {""}) < len(codes) - 1
            numeric, repeats = learnt[name, place]
            if numeric:
                numbers.append(number[places])
            elif repeats:
                categories.append(piece[places])


def ordinal_codes(categories: list[Array], learnt: Learnt, training: bool) -> list[Array]:
    """Number values in sorted order: odd codes for those seen in training, even ones for any in between."""
    if training:
        learnt["values"] = [np.sort(pd.unique(column)) for column in categories]
    codes = []
    for column, known in zip(categories, learnt["values"], strict=True):
        places, values = pd.factorize(column, use_na_sentinel=False)
        codes.append((known.searchsorted(values) + known.searchsorted(values, "right"))[places])
    return codes


def value_counts(codes: list[Array], learnt: Learnt, training: bool) -> list[Array]:
    """Count each value's training rows. A new row is counted as if it alone were added to them."""
    if training:
        many = [i for i, known in enumerate(learnt["values"]) if len(known) > FEW]
        learnt["counts"] = {i: np.append(np.bincount(codes[i]), 0) for i in many}
    return [np.log(counts[codes[i]] + (not training)) for i, counts in learnt["counts"].items()]


def one_hot(categories: list[Array], learnt: Learnt, training: bool) -> list[Any]:
    """Give each common value a column. The rare values of a category share one."""
    if SPARSE:
        step = OneHotEncoder(min_frequency=2, max_categories=5000, dtype=np.float32)
    else:
        step = OneHotEncoder(min_frequency=3, max_categories=33, dtype=np.float32, sparse_output=False)
    step.set_params(handle_unknown="infrequent_if_exist")
    return [transform(step, "one-hot", np.transpose(categories), learnt, training)] if categories else []


def group_means(
    values: Array, categories: list[Array], learnt: Learnt, training: bool, goal: Array, weight: Array
) -> list[Array]:
    """Group the rows by a category, and give the group's mean of a number and the row's distance from it."""
    if training:
        learnt["averaged"] = strongest(values, 4, goal, weight)
        learnt["grouping"] = finest(categories, 3)
    values, parts = values[:, learnt["averaged"]], []
    for i in learnt["grouping"]:
        if training:
            groups = pd.DataFrame(values).groupby(categories[i])
            learnt["groups", i] = groups.mean()[groups.size() >= 5]
        means = learnt["groups", i].reindex(categories[i]).to_numpy()
        parts += [means, values - means]
    return parts


def mean_by_code(codes: Array, goal: Array, size: int, weight: Array) -> Array:
    """Average the centred target for each code."""
    goal = goal - np.average(goal, axis=0, weights=weight)
    if WEIGHT:
        sums = [np.bincount(codes, column * weight, size) for column in goal.T]
        return np.transpose(sums / (np.bincount(codes, weight, size) + SMOOTHING * np.mean(weight**2)))
    sums = [np.bincount(codes, column, size) for column in goal.T]
    return np.transpose(sums / (np.bincount(codes, minlength=size) + SMOOTHING))


def target_means(
    codes: list[Array], learnt: Learnt, training: bool, goal: Array, weight: Array
) -> list[Array]:
    """Target-encode categories. A training row gets the means of other folds, which never saw its label."""
    parts = []
    for i, column in enumerate(codes):
        if RECIPE["categories"] != "target" and len(learnt["values"][i]) <= FEW:
            continue
        if training:
            learnt["means", i] = mean_by_code(column, goal, column.max() + 2, weight)
        means = learnt["means", i][column]
        for fit, held in KFold(min(len(column), 5), shuffle=True).split(column) if training else []:
            means[held] = mean_by_code(column[fit], goal[fit], column.max() + 2, weight[fit])[column[held]]
        parts.append(means if TREES else transform(StandardScaler(), ("scales", i), means, learnt, training))
    return parts
