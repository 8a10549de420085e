"""The feature blocks, in the order in which they are applied."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from openmle_evo.proposers.recipes.library.constants import (
    CATEGORICAL,
    CATEGORIES,
    DATES,
    FIRST_NUMBER,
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
    group_means,
    one_hot,
    ordinal_codes,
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
from openmle_evo.proposers.recipes.library.features.related import best_aggregates
from openmle_evo.proposers.recipes.library.features.scaling import (
    ramps,
    splines,
    transform,
    unskew,
)
from openmle_evo.proposers.recipes.library.features.text import (
    bayes_odds,
    lengths,
    ridge_scores,
    tfidf,
    topics,
)

TEXT_USES: dict[str, list[str]] = {}  # what is made of each column's TF-IDF
CODED: bool = True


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
    if RECIPE.get("groups"):
        numbers += group_means(numbers[0], categories, learnt, training, goal, weight)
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
    if RECIPE.get("related"):
        numbers.append(best_aggregates(features["related"], learnt, training, goal, weight))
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
    if TEXT_USES:
        names = dict.fromkeys(name for some in TEXT_USES.values() for name in some)
        terms = {name: tfidf(rows[name], learnt, training) for name in names}
    if "sparse" in TEXT_USES:
        parts += [3 * terms[name] for name in TEXT_USES["sparse"]]
    if "scores" in TEXT_USES:
        numbers += [ridge_scores(n, terms[n], learnt, training, goal, weight) for n in TEXT_USES["scores"]]
    if "odds" in TEXT_USES:
        numbers += [bayes_odds(n, terms[n], learnt, training, goal, weight) for n in TEXT_USES["odds"]]
    if "topics" in TEXT_USES:
        numbers += [topics(name, terms[name], learnt, training) for name in TEXT_USES["topics"]]
    if CODED:
        categories = ordinal_codes(categories, learnt, training)
    if RECIPE.get("counts"):
        numbers += value_counts(categories, learnt, training)
    if RECIPE["categories"] in ("native", "ordinal", "both"):
        parts += [column[:, None] for column in categories]
    if RECIPE["categories"] in ("one-hot", "mixed"):
        parts += one_hot(categories, learnt, training)
    if RECIPE["categories"] in ("target", "mixed", "both"):
        parts += target_means(categories, learnt, training, goal, weight)
    values = np.column_stack(numbers)
    values[np.abs(values) > 1e30] = np.nan
    if RECIPE["numbers"] in ("unskewed", "splines"):
        unskew(values, learnt, training)
    if RECIPE.get("linear_tree"):
        # Unscaled, the leaves' equations are too ill-conditioned to solve.
        parts.append(transform(StandardScaler(), "scales", values, learnt, training))
    elif RECIPE["numbers"] == "raw":
        parts.append(values)
    else:
        imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
        filled = transform(imputer, "gaps", values, learnt, training)
        if RECIPE["numbers"] == "ranks":
            filled = transform(QuantileTransformer(n_quantiles=100), "ranks", filled, learnt, training)
        parts.append(filled if TREES else transform(StandardScaler(), "scales", filled, learnt, training))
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
