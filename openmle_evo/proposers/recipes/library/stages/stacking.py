"""The stages of a program that stacks linear models of text on their cross-fitted scores."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from sklearn.preprocessing import StandardScaler

from openmle_evo.proposers.recipes.library.constants import (
    KIND,
    RECIPE,
    REGRESSION,
    SEED,
    SEVERAL,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.ngrams import count_ngrams, weigh
from openmle_evo.proposers.recipes.library.models.scorers import dense_ridge, kneser_ney, naive_bayes, ridge
from openmle_evo.proposers.recipes.library.stages.targets import decode_targets, encode_targets

ORDERS: dict[str, int] = {"words": 3}  # the longest n-grams
TFIDF_ORDERS: dict[str, int] = {"words": 2}
FOLDS: int = 8
PASS_SECONDS: float = 1e-7  # the rough cost of fitting all the models once, for each n-gram of the texts
MAX_NGRAMS: int = 10_000_000  # for memory
LANGUAGE_MODELS: bool = True


def base_models(features: Features, model: Learnt, training: bool) -> Iterator[tuple[Any, Any]]:
    """Give each model's matrix, and the function that fits its coefficients."""
    for name, order in ORDERS.items():
        known = model.setdefault(name, {})
        counts = count_ngrams(features[name], order, known, training)
        if LANGUAGE_MODELS:
            lengths = sparse.csr_matrix(features[name].getnnz(axis=1)[:, None], dtype=np.float32)
            yield sparse.hstack([lengths, *counts], "csr"), partial(kneser_ney, known)
        X = weigh(counts[: TFIDF_ORDERS[name]], known, training)
        yield X, naive_bayes
        yield X, ridge
    if RECIPE.get("meanings"):
        if training:
            model["meanings"] = StandardScaler().fit(features["meanings"])
        yield model["meanings"].transform(features["meanings"]), dense_ridge


def stacker_inputs(scores: list[Array], measures: Array, model: Learnt, training: bool) -> tuple[Any, Any]:
    """Standardise the scores, as (row, output, model), and the measures."""
    stacked = np.dstack(scores).astype(float)
    if not REGRESSION and KIND != "multilabel":
        stacked -= stacked.mean(axis=1, keepdims=True)
    # Scores that add up over a text grow too sure of a long one.
    stacked = np.dstack([stacked, stacked * np.exp(-0.5 * measures[:, :1, None])])
    if training:
        model["scale"], model["measures"] = stacked.std(axis=(0, 1)) + 1e-9, StandardScaler().fit(measures)
    measures = model["measures"].transform(measures).clip(-5, 5)
    return stacked / model["scale"], np.column_stack([measures, np.full(len(measures), 10)])


def combine(stacker: Array, scores: Array, measures: Array) -> Any:
    """Give each model one coefficient for all outputs, and each measure one for each output."""
    shared, own = np.split(stacker, [scores.shape[2]])
    return scores @ shared + measures @ own.reshape(measures.shape[1], -1)


def fit_stacker(scores: Array, measures: Array, Y: Array, share: Array) -> Any:
    """Fit a penalised generalised linear model."""

    def loss(stacker: Array) -> tuple[float, Array]:
        z = combine(stacker, scores, measures)
        if REGRESSION:
            losses, errors = np.square(z - Y).sum(axis=1) / 2, z - Y
        elif KIND == "multilabel":
            losses, errors = (np.logaddexp(0, z) - Y * z).sum(axis=1), expit(z) - Y
        else:
            losses, errors = logsumexp(z, axis=1) - (Y * z).sum(axis=1), softmax(z, axis=1) - Y
        errors *= share[:, None]
        gradient = np.append(np.tensordot(errors, scores, 2), measures.T @ errors)
        return share @ losses + stacker @ stacker / 2, gradient + stacker

    start = np.zeros(scores.shape[2] + measures.shape[1] * Y.shape[1])
    return minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    # Short of time, hold out fewer of the folds; and only then learn from fewer rows.
    ngrams = sum(features[name].nnz * order for name, order in ORDERS.items())
    work = ngrams + 2 * features["words"].nnz * ORDERS["words"]  # words repeat less than letters
    passes = max(seconds, 2) / (PASS_SECONDS * work)
    count = max(int(len(rows) * min(passes / 2, MAX_NGRAMS / ngrams)), 200)
    chosen = np.random.default_rng(SEED).permutation(
        np.flatnonzero(rows[WEIGHT] > 0) if WEIGHT else len(rows)
    )
    chosen = chosen[:count]
    rows, features = rows.iloc[chosen], {name: values[chosen] for name, values in features.items()}
    fold, held_out = np.arange(len(rows)) % FOLDS, int(np.clip(passes - 3, 1, FOLDS))

    model: Learnt = {"coefficients": []}
    y = encode_targets(rows, model)
    if REGRESSION or KIND == "multilabel":
        Y = y.reshape(len(y), -1).astype(np.float32)
    else:
        Y = np.eye(len(model["classes"]), dtype=np.float32)[y]
    if WEIGHT:
        share = (rows[WEIGHT] / rows[WEIGHT].mean()).to_numpy(np.float32)
    else:
        share = np.ones(len(rows), np.float32)
    scores = []
    for X, learn in base_models(features, model, training=True):
        model["coefficients"].append(learn(X, Y, share))
        scores.append(np.vstack([X[fold == k] @ learn(X, Y, share * (fold != k)) for k in range(held_out)]))
    scored = np.concatenate([np.flatnonzero(fold == k) for k in range(held_out)])
    inputs = stacker_inputs(scores, features["measures"][scored], model, training=True)
    model["stacker"] = fit_stacker(*inputs, Y[scored], share[scored])
    return model


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    models = zip(base_models(features, model, training=False), model["coefficients"], strict=True)
    scores = [X @ coefficients for (X, _), coefficients in models]
    z = combine(model["stacker"], *stacker_inputs(scores, features["measures"], model, training=False))
    if REGRESSION:
        return decode_targets(z if SEVERAL else z[:, 0], model)
    return decode_targets(expit(z) if KIND == "multilabel" else softmax(z, axis=1), model)
