"""Features made from text."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import MultinomialNB
from sklearn.utils.extmath import randomized_svd

from openmle_evo.proposers.recipes.library.constants import KIND, NAMES, RECIPE, Array, Learnt

VOCABULARY: int = 100_000
LETTERS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (2, 4)}


def lengths(column: pd.Series) -> Array:
    """Count the letters, spaces, capitals and digits."""
    return np.log1p([column.str.count(kind).to_numpy(float) for kind in (r"\w", r"\s", "[A-Z]", r"\d")]).T


def choose_grams(column: pd.Series) -> dict[str, Any]:
    """Choose between words and runs of letters."""
    if RECIPE.get("names") and column.name in NAMES:
        return LETTERS
    length = column.str.len()
    if (length > 15 * (1 + column.str.count(r"\s"))).mean() > 0.1:  # no spaces to tell words by
        return {"analyzer": "char_wb", "ngram_range": (1, 3)}
    if RECIPE["grams"] == "auto" and (length.mean() < 30 or length.sum() < 200_000):
        return LETTERS
    return {"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2 if RECIPE["grams"] == "word pairs" else 1)}


def tfidf(column: pd.Series, learnt: Learnt, training: bool) -> Any:
    """Give the TF-IDF of each text's n-grams, as a sparse matrix."""
    places, distinct = pd.factorize(column.to_numpy(object, na_value="(none)"))
    texts = [text[:5000] for text in distinct]
    if training:
        grams = choose_grams(column) if RECIPE.get("words") and RECIPE["grams"] != "letters" else LETTERS
        vectorizer = TfidfVectorizer(**grams, max_features=VOCABULARY, sublinear_tf=True, dtype=np.float32)
        learnt[column.name, "tfidf"] = vectorizer
        return vectorizer.fit_transform(texts)[places]
    return learnt[column.name, "tfidf"].transform(texts)[places]


def ridge_scores(name: str, words: Any, learnt: Learnt, training: bool, goal: Array, weight: Array) -> Any:
    """Predict the target from the words. A training row is scored by a model that never saw its label."""
    if not training:
        return learnt[name, "ridge"].predict(words)
    ridge = learnt[name, "ridge"] = Ridge(alpha=2.0, tol=0.01).fit(words, goal, weight)
    folds = KFold(min(len(goal), 4), shuffle=True)
    return cross_val_predict(ridge, words, goal, cv=folds, params={"sample_weight": weight})


def bayes_odds(name: str, words: Any, learnt: Learnt, training: bool, goal: Array, weight: Array) -> Any:
    """Give naive Bayes log probabilities, out of fold for the training rows."""
    if not training:
        return np.log(learnt[name, "bayes"].predict_proba(words) + 1e-3)
    y = goal[:, 0] if KIND == "binary" else goal.argmax(axis=1)
    bayes = learnt[name, "bayes"] = MultinomialNB(alpha=0.1, fit_prior=False).fit(words, y, weight)
    folds = KFold(min(len(y), 8), shuffle=True)
    odds = cross_val_predict(
        bayes, words, y, cv=folds, method="predict_proba", params={"sample_weight": weight}
    )
    return np.log(odds + 1e-3)


def topics(name: str, words: Any, learnt: Learnt, training: bool) -> Any:
    """Reduce the words to their 32 main directions."""
    if training:
        learnt[name, "topics"] = randomized_svd(words, n_components=32, n_iter=2)[2].T.copy()
    return words @ learnt[name, "topics"]
