"""The feature blocks, in the order in which they are applied."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from openmle_evo.proposers.recipes.library.constants import (
    CATEGORICAL,
    CATEGORIES,
    DATES,
    FIRST_NUMBER,
    KIND,
    NAMES,
    NUMBERS,
    RECIPE,
    SPARSE,
    TEXTS,
    TREES,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.categories import (
    add_code_pieces,
    crosses,
    one_hot,
    ordinal_codes,
    sparse_one_hot,
    target_means,
    value_counts,
)
from openmle_evo.proposers.recipes.library.features.columns import (
    date_levels,
    date_parts,
    date_spans,
    gaps,
    number_columns,
    pairs,
    repeated,
    totals,
)
from openmle_evo.proposers.recipes.library.features.scaling import (
    fill_gaps,
    ramps,
    ranks,
    splines,
    standardise,
    unskew,
)
from openmle_evo.proposers.recipes.library.features.text import (
    LETTERS,
    bayes_odds,
    choose_grams,
    lengths,
    ridge_scores,
    tfidf,
    topics,
)


def encode(
    rows: pd.DataFrame,
    features: Features,
    learnt: Learnt,
    training: bool = False,
    goal: Any = None,
    weight: Any = None,
) -> Any:
    """Turn rows into the model's inputs."""
    if FIRST_NUMBER:
        if training:
            learnt["numbers"] = number_columns(rows, goal, weight)
        numbers = [rows[learnt["numbers"]].to_numpy(float)]
    elif NUMBERS:
        numbers = [rows[NUMBERS].to_numpy(float)]
    else:
        numbers = [np.zeros((len(rows), 1))]
    if CATEGORIES:
        categories = [rows[name].to_numpy(object, na_value="") for name in CATEGORIES]
    elif CATEGORICAL:
        categories = []
    if RECIPE.get("crosses"):
        categories += crosses(categories, learnt, training)
    if RECIPE.get("dates"):
        dates = [date_parts(rows[name]) for name in DATES]
        numbers += dates + date_spans(dates) if len(DATES) > 1 else dates
    if RECIPE.get("dates") == "levels":
        categories += date_levels(dates)
    if RECIPE.get("codes"):
        add_code_pieces(rows, numbers, categories, learnt, training)
    if RECIPE.get("totals"):
        numbers += totals(numbers[0], learnt, training)
    if RECIPE.get("gaps"):
        numbers.append(gaps(rows, numbers[0]))
    if RECIPE.get("pairs"):
        numbers += pairs(numbers[0], learnt, training, goal, weight)
    if RECIPE.get("levels"):
        categories += repeated(numbers[0], learnt, training)
    if RECIPE.get("sizes"):
        numbers.append(features["sizes"])
    if RECIPE.get("images"):
        numbers.append(features["images"])
    if RECIPE.get("sounds"):
        numbers.append(features["sounds"])
    if RECIPE.get("meanings"):
        numbers.append(features["meanings"])
    if RECIPE.get("lengths"):
        numbers += [lengths(rows[name]) for name in TEXTS]
    parts: list[Any] = []
    if RECIPE.get("words"):
        for name in TEXTS:
            if RECIPE["grams"] == "letters":
                words = tfidf(rows[name], LETTERS, learnt, training)
            else:
                words = tfidf(rows[name], choose_grams(rows[name]) if training else {}, learnt, training)
            if RECIPE["words"] == "sparse":
                parts.append(3 * words)
            if "scores" in RECIPE["words"]:
                numbers.append(ridge_scores(name, words, learnt, training, goal, weight))
            if "odds" in RECIPE["words"] and KIND in ("binary", "multiclass"):
                numbers.append(bayes_odds(name, words, learnt, training, goal, weight))
            if "topics" in RECIPE["words"]:
                numbers.append(topics(name, words, learnt, training))
    if RECIPE.get("names"):
        for name in NAMES:
            letters = tfidf(rows[name], LETTERS, learnt, training)
            if RECIPE["names"] == "sparse":
                parts.append(3 * letters)
            if "scores" in RECIPE["names"]:
                numbers.append(ridge_scores(name, letters, learnt, training, goal, weight))
            if "odds" in RECIPE["names"] and KIND in ("binary", "multiclass"):
                numbers.append(bayes_odds(name, letters, learnt, training, goal, weight))
            if "topics" in RECIPE["names"]:
                numbers.append(topics(name, letters, learnt, training))
    if CATEGORICAL:
        codes = ordinal_codes(categories, learnt, training)
        if RECIPE.get("counts"):
            numbers += value_counts(codes, learnt, training)
        if RECIPE["categories"] in ("native", "ordinal", "both"):
            parts += [column[:, None] for column in codes]
        elif RECIPE["categories"] != "target":
            parts += sparse_one_hot(codes, learnt, training) if SPARSE else one_hot(codes, learnt, training)
        if RECIPE["categories"] in ("target", "mixed", "both"):
            parts += target_means(codes, learnt, training, goal, weight)
    values = np.column_stack(numbers)
    values[np.abs(values) > 1e30] = np.nan
    if RECIPE["numbers"] in ("unskewed", "splines"):
        unskew(values, learnt, training)
    if RECIPE.get("linear_tree"):
        # Unscaled, the leaves' equations are too ill-conditioned to solve.
        parts.append(standardise(values, "scales", learnt, training))
    elif RECIPE["numbers"] == "raw":
        parts.append(values)
    else:
        filled = fill_gaps(values, learnt, training)
        if RECIPE["numbers"] == "ranks":
            filled = ranks(filled, learnt, training)
        parts.append(filled if TREES else standardise(filled, "scales", learnt, training))
    if RECIPE["numbers"] == "splines":
        parts.append(splines(values, filled, learnt, training))
    elif RECIPE["numbers"] == "steps":
        parts.append(ramps(values, filled, learnt, training))
    if SPARSE:
        return sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in parts], "csr")
    X = np.hstack(parts, dtype=np.float32)
    if not TREES or RECIPE.get("linear_tree"):
        if training:
            learnt["range"] = np.fmin.reduce(X, initial=0) - 1, np.fmax.reduce(X, initial=0) + 1
        X.clip(*learnt["range"], out=X)  # no wild guesses from a wild value
    return X
