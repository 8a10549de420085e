"""Ridge and logistic regression."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold

from openmle_evo.proposers.recipes.library.constants import REGRESSION, ROW_SECONDS, SPARSE, TUNED, Array

PENALTY: float = 10.0
MAX_ITER: int = 200


def fit_model(X: Any, y: Array, weight: Array, seconds: float) -> tuple[Any, Array]:
    """Fit a linear model with an L2 penalty."""
    held_out = np.full((len(y), y.max() + 1), np.nan)
    if not REGRESSION:
        steps = min(max(int(seconds / (ROW_SECONDS * len(y))), 50), MAX_ITER)
        model = LogisticRegression(C=1 / PENALTY, max_iter=steps)
    elif SPARSE:
        model = Ridge(PENALTY)
    else:
        model = RidgeCV(PENALTY * np.logspace(-2.5, 0.5, 7)) if X.size < 1e6 else Ridge(PENALTY)
    if TUNED:
        firsts = np.unique(y, return_index=True)[1]  # so that every fit has every class
        for some, held in list(KFold(min(len(y), 3), shuffle=True).split(X))[: 3 if X.size < 7e5 else 1]:
            fit = np.union1d(some, firsts)
            held_out[held] = model.fit(X[fit], y[fit], weight[fit]).predict_proba(X[held])
        held_out[firsts] = np.nan
    return model.fit(X, y, weight), held_out


def predict_model(model: Any, X: Any) -> Any:
    return model.predict(X) if REGRESSION else model.predict_proba(X)
