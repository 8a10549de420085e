"""Thresholds that turn probabilities into labels, fitted on the rows that a model holds out in any case."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from openmle_evo.proposers.recipes.library.constants import KIND, METRIC, WEIGHT, Array


def score(truth: Array, guess: Array, size: int, weight: Array) -> Any:
    """Compute the task's metric from the counts of each class."""
    hit = guess == truth
    hits, actual = (
        np.bincount(truth[hit], weight[hit], minlength=size),
        np.bincount(truth, weight, minlength=size),
    )
    if METRIC == "balanced_accuracy":
        return np.mean(hits / (actual + 1e-12))
    f1 = 2 * hits / (actual + np.bincount(guess, weight, minlength=size) + 1e-12)
    if KIND == "multilabel" or (KIND == "binary" and METRIC == "f1"):
        return f1[1]
    return f1 @ actual / actual.sum() if METRIC == "f1_weighted" else f1.mean()


def peak(candidates: Array, scores: list[float]) -> float:
    """Find the best candidate after smoothing, since a lone peak is luck. Of ties, take the middle."""
    smooth = gaussian_filter1d(scores, 3, mode="nearest")
    return float(np.median(candidates[smooth > smooth.max() - 1e-9]))


def best_threshold(y: Array, held_out: Array, weight: Array) -> float:
    """Find the probability from which to say yes."""
    known = ~np.isnan(held_out)
    y, held_out, weight = y[known], held_out[known], weight[known]
    if len(np.unique(y)) < 2:
        return 0.5
    low, high = logit(np.clip([held_out.min(), held_out.max()], 1e-4, 1 - 1e-4))
    thresholds = expit(np.linspace(low, high, 80))
    return peak(thresholds, [score(y, held_out >= threshold, 2, weight) for threshold in thresholds])


def label_thresholds(y: Array, held_out: Array, weight: Array) -> Any:
    """Find the thresholds for several labels."""
    if METRIC != "f1_micro":
        return [best_threshold(*label, weight) for label in zip(y.T, held_out.T, strict=True)]
    if WEIGHT:
        weight = np.repeat(weight, y.shape[1])
    return best_threshold(y.ravel(), held_out.ravel(), weight)


def best_divisors(y: Array, held_out: Array, weight: Array) -> Any:
    """Favour the rare classes as much as pays, by dividing probabilities by a power of the classes' sizes."""
    sizes, known, powers = np.bincount(y, weight), ~np.isnan(held_out[:, 0]), np.linspace(-0.25, 1.5, 36)
    guesses = ((held_out[known] / sizes**power).argmax(axis=1) for power in powers)
    return sizes ** peak(powers, [score(y[known], guess, len(sizes), weight[known]) for guess in guesses])


def grade_cuts(y: Array, expected: Array, weight: Array) -> Any:
    """Cut the expected grade so that the held-out rows get each grade as often as the training rows do."""
    totals, known = np.bincount(y, weight).cumsum(), ~np.isnan(expected)
    shares = totals[:-1] / totals[-1]
    return np.quantile(expected[known], shares, weights=weight[known], method="inverted_cdf") + 1e-6
