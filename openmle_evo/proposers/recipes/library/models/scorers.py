"""Linear models of text. Each returns a matrix of coefficients, with a column for each column of `Y`.

Rows of weight 0 teach them nothing, which is how a fold is held out.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import Ridge, RidgeCV

from openmle_evo.proposers.recipes.library.constants import KIND, RECIPE, REGRESSION, Array, Learnt

DISCOUNT: float = 0.75  # of the language models
SMOOTHING: float = 0.1  # of naive Bayes
PENALTY: float = 3.0  # of ridge regression


def add_up(values: Array, groups: Array, count: int) -> Any:
    """Sum the rows of each group."""
    return np.column_stack([np.bincount(groups, column, count) for column in values.T])


def kneser_ney(known: Learnt, X: Any, Y: Array, share: Array) -> Array:
    """Fit an interpolated Kneser-Ney language model for each class, as a log-likelihood of n-gram counts.

    The first column of `X` counts the tokens; those of the 1-grams, 2-grams and so on follow.
    """
    sizes = [len(known[n]) for n in range(1, len(known)) if n in known]
    counts = np.split(X.T @ (Y * share[:, None]), np.cumsum([1, *sizes[:-1]]))
    probability = np.full((1, Y.shape[1]), 1 / sizes[0])
    parts = [np.log(probability)]
    for n, count in enumerate(counts[1:], 1):
        if n < len(sizes):
            # A shorter n-gram counts once for each token that it has followed.
            continuations = add_up(counts[n + 1] > 0, known[n + 1, "suffix"], len(count))
            count = np.where(continuations > 0, continuations, count)
        context, kept = known[n].to_numpy() >> 32, np.maximum(count - DISCOUNT, 0)
        total = add_up(count, context, len(probability)) + 1e-9
        backoff = 1 - add_up(kept, context, len(probability)) / total
        lower = backoff[context] * probability[known[n, "suffix"]]
        probability = kept / total[context] + lower
        parts[-1] += np.log(backoff)
        parts.append(np.log(probability / lower))
    return np.vstack(parts, dtype=np.float32)


def naive_bayes(X: Any, Y: Array, share: Array) -> Any:
    """Give the log odds of each n-gram under multinomial naive Bayes."""
    if REGRESSION:
        Y = expit(2 * Y)  # soft labels: high or low
    if REGRESSION or KIND == "multilabel":
        yes, no = (X.T @ (side * share[:, None]) + SMOOTHING for side in (Y, 1 - Y))
        return np.log(yes / yes.sum(axis=0)) - np.log(no / no.sum(axis=0))
    counts = X.T @ (Y * share[:, None]) + SMOOTHING
    logs = np.log(counts / counts.sum(axis=0))
    return logs - logs.mean(axis=1, keepdims=True)


def ridge(X: Any, Y: Array, share: Array) -> Any:
    """Fit a ridge regression to the n-grams."""
    rows, centred = share > 0, Y - np.average(Y, 0, share)
    if RECIPE["bayes_scaling"]:
        # As in NBSVM, an n-gram that naive Bayes finds telling is penalised less.
        scale = np.square(naive_bayes(X, Y, share)).mean(axis=1) ** 0.25 + 1e-6
        scale /= np.sqrt(np.square(scale[X.indices]).mean())
        X = X @ sparse.diags(scale)
    model = Ridge(PENALTY, fit_intercept=False, solver="lsqr", tol=0.003)
    coefficients = np.atleast_2d(model.fit(X[rows], centred[rows], share[rows]).coef_)
    return (coefficients * scale).T if RECIPE["bayes_scaling"] else coefficients.T


def dense_ridge(X: Array, Y: Array, share: Array) -> Any:
    """Fit a ridge regression to standardised embeddings, with the penalty that does best on left-out rows."""
    rows = np.flatnonzero(share > 0)[:50_000]
    model = RidgeCV(X.shape[1] * np.geomspace(0.03, 30, 7)).fit(X[rows], Y[rows], share[rows])
    return np.atleast_2d(model.coef_).T
