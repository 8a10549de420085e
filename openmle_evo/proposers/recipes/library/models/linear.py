"""Ridge and logistic regression."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from openmle_evo.proposers.recipes.library.constants import REGRESSION, ROW_SECONDS, SPARSE, Array

PENALTY: float = 10.0
MAX_ITER: int = 200


def fit_model(X: Any, y: Array, weight: Array, seconds: float) -> Any:
    """Fit a linear model with an L2 penalty."""
    if not REGRESSION:
        steps = min(max(int(seconds / (ROW_SECONDS * len(y))), 50), MAX_ITER)
        model = LogisticRegression(C=1 / PENALTY, max_iter=steps)
    elif SPARSE:
        model = Ridge(PENALTY)
    else:
        model = RidgeCV(PENALTY * np.logspace(-2.5, 0.5, 7)) if X.size < 1e6 else Ridge(PENALTY)
    return model.fit(X, y, weight)


def predict_model(model: Any, X: Any) -> Any:
    return model.predict(X) if REGRESSION else model.predict_proba(X)
