"""Features made from categories."""

import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import KFold

from openmle_evo.proposers.recipes.library.constants import CODES, RECIPE, TREES, WEIGHT, Array, Learnt
from openmle_evo.proposers.recipes.library.features.scaling import standardise

FEW: int = 16  # a category with more values is many-valued
SMOOTHING: float = 4.0  # a category's mean target is shrunk as if by so many average rows


def crosses(categories: list[Array], learnt: Learnt, training: bool) -> list[Array]:
    """Join the five categories with the most values, two by two."""
    if training:
        learnt["crossed"] = np.argsort([-len(set(column)) for column in categories], kind="stable")[:5]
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


def common_codes(column: Array, least: int, most: int) -> Array:
    """Find up to `most` codes that have at least `least` rows."""
    counts = np.bincount(column)
    return np.argsort(-counts, kind="stable")[: min(most, (counts >= least).sum())]


def one_hot(codes: list[Array], learnt: Learnt, training: bool) -> list[Array]:
    """Give each common value a column."""
    if training:
        learnt["common"] = [common_codes(column, 3, 32) for column in codes]
    return [column[:, None] == common for column, common in zip(codes, learnt["common"], strict=True)]


def sparse_one_hot(codes: list[Array], learnt: Learnt, training: bool) -> list[Any]:
    """Give each value that repeats a column. The other values of a category share one."""
    if not codes:
        return []
    if training:
        learnt["slots"], learnt["width"] = [], 0
        for column in codes:
            common, slots = common_codes(column, 2, 5000), np.full(column.max() + 2, learnt["width"])
            slots[common] += 1 + np.arange(len(common))
            learnt["slots"].append(slots)
            learnt["width"] += 1 + len(common)
    hot = np.column_stack([slots[column] for column, slots in zip(codes, learnt["slots"], strict=True)])
    starts = np.arange(0, hot.size + 1, len(codes), dtype=np.int32)
    cells = np.ones(hot.size), hot.ravel().astype(np.int32), starts
    return [sparse.csr_array(cells, (len(hot), learnt["width"]))]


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
        parts.append(means if TREES else standardise(means, ("scales", i), learnt, training))
    return parts
