"""Texts as sequences of tokens, and the counts of their n-grams."""

import re
import zlib
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from openmle_evo.proposers.recipes.library.constants import CATEGORIES, NUMBERS, RECIPE, TEXTS, Array, Learnt

MAX_TOKENS: int = 1000  # of each text
WORD: str = r"[^\W\u0e00-\u0eff\u2e80-\u9fff]+|\S"  # in scripts without spaces, a character is a word


def tokenise(rows: pd.DataFrame, names: list[str], split: Any) -> Any:
    """Give a sparse matrix of each row's tokens by position, hashed so that columns share none."""
    tokens, ends = [], [0]
    for cells in rows[names].to_numpy(object, na_value=""):
        for column, text in enumerate(cells):
            pieces = "<s>", *split(str(text))[:MAX_TOKENS], "</s>"
            tokens += [zlib.crc32(piece.encode(), column) for piece in pieces]
        ends.append(len(tokens))
    positions = np.arange(len(tokens)) - np.repeat(ends[:-1], np.diff(ends))
    parts = np.array(tokens, np.uint32), positions, ends
    return sparse.csr_matrix(parts, (len(rows), len(names) * (MAX_TOKENS + 2)))


def prepare_words(rows: pd.DataFrame) -> Any:
    """Give each row's words and punctuation marks."""
    return tokenise(
        rows,
        TEXTS + CATEGORIES if CATEGORIES else TEXTS,
        lambda text: re.findall(WORD, text.lower() if RECIPE["lowercase"] else text),
    )


def prepare_letters(rows: pd.DataFrame) -> Any:
    """Give each row's characters, with single spaces."""
    return tokenise(rows, TEXTS, lambda text: " ".join(text.split()))


def prepare_measures(rows: pd.DataFrame) -> Array:
    """Give the numbers that n-grams do not tell, such as the texts' lengths."""
    texts = [rows[name].to_numpy(object, na_value="") for name in TEXTS]
    measures: list[Any] = [np.log1p([len(text.split()) for text in column]) for column in texts]
    if len(TEXTS) > 1:
        # The share of their words that two columns have in common.
        words = [[set(re.findall(WORD, text.lower())) for text in column] for column in texts]
        for pair in combinations(words[:8], 2):
            measures.append([len(a & b) / (len(a | b) or 1) for a, b in zip(*pair, strict=True)])
    if NUMBERS:
        measures += list(np.nan_to_num(np.arcsinh(rows[NUMBERS].to_numpy(float)), posinf=0, neginf=0).T)
    return np.column_stack(measures)


def count_ngrams(tokens: Any, order: int, known: Learnt, training: bool) -> list[Any]:
    """Give a matrix of counts for each n from 1 to `order`. Only the n-grams of the training rows count.

    An n-gram's key joins its last token to the index of its context, the (n - 1)-gram before that token.
    """
    counts, shorter = [], np.zeros(tokens.nnz, np.int64)
    for n in range(1, order + 1):
        keys = np.where(tokens.indices < n - 1, -1, np.roll(shorter, 1)) << 32 | tokens.data
        if training:
            known[n] = pd.Index(pd.unique(keys[keys >= 0]))
        indices = known[n].get_indexer(keys)
        found = indices >= 0
        if training:
            known[n, "suffix"] = np.zeros(len(known[n]), np.int32)
            known[n, "suffix"][indices[found]] = shorter[found]
        starts = np.append(0, found.cumsum())[tokens.indptr]
        parts = np.ones(found.sum(), np.float32), indices[found], starts
        counts.append(sparse.csr_matrix(parts, (tokens.shape[0], len(known[n]))))
        shorter = indices
    return counts


def weigh(counts: list[Any], known: Learnt, training: bool) -> Any:
    """Give the TF-IDF of the n-grams that occur more than once."""
    X = sparse.hstack(counts, "csr")
    if training:
        known["repeated"] = np.flatnonzero(np.bincount(X.indices) > 1)
    X = X[:, known["repeated"]]
    X.sum_duplicates()
    if training:
        known["tfidf"] = TfidfTransformer(sublinear_tf=True).fit(X)
    return known["tfidf"].transform(X, copy=False)
