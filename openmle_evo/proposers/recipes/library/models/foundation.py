"""TabICL: a pretrained transformer that predicts from the training rows as its context, with no training."""

from typing import Any

from tabicl import TabICLClassifier, TabICLRegressor

from openmle_evo.proposers.recipes.library.constants import REGRESSION, ROW_SECONDS, SEED, Array

N_ESTIMATORS: int = 8  # at most


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> Any:
    """Keep the rows. Prediction does the work, once for each of as many orders of columns as time allows."""
    views = min(max(int(seconds / (ROW_SECONDS * len(y))), 1), N_ESTIMATORS)
    model = TabICLRegressor(views) if REGRESSION else TabICLClassifier(views)
    # In half precision, a row's prediction would vary with the rows that come with it.
    return model.set_params(use_amp=False, use_fa3=False, random_state=SEED).fit(X, y)


def predict_model(model: Any, X: Array) -> Any:
    return model.predict(X) if REGRESSION else model.predict_proba(X)
