"""A Gaussian process that learns how much each column counts.

It is written in NumPy because scikit-learn's keeps a matrix of every pair of rows for each column, and learns
from all rows at once. Here a step looks at one small batch, so learning costs the same on any table.

`settings` has a row for each kernel: its variance, its noise, and an inverse length scale for each column.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.extmath import randomized_svd

from openmle_evo.proposers.recipes.library.constants import (
    RECIPE,
    REGRESSION,
    ROW_SECONDS,
    STEP_SECONDS,
    WEIGHT,
    Array,
    Learnt,
)

KERNELS: int = 5
NUM_ITERATIONS: int = 70  # at most
BATCH_SIZE: int = 320
LEARNING_RATE: float = 0.3
WEIGHT_DECAY: float = 0.2
NEARBY: float = 0.8  # the share of a region's rows that are its nearest
REGION_ROWS: int = 4000  # at most
PAIR_SECONDS: float = 5e-8  # the rough cost of comparing two rows


def matern(squares: Array) -> tuple[Array, Array]:
    """Give the Matern-3/2 kernel of squared distances, and the term used in its gradient."""
    distance = np.sqrt(squares.astype(np.float32).clip(0, 400))
    fading = np.exp(-distance)
    return (1 + distance) * fading, fading


def squared_distances(settings: Array, X: Array, others: Array) -> Iterator[Array]:
    """Yield each kernel's squared distances from the rows of `X` to the others."""
    X, others, scales = X.astype(float), others.astype(float), settings[:, 2:].astype(float) ** 2
    for scale, near, far in zip(scales, scales @ X.T**2, scales @ others.T**2, strict=True):
        yield (-2 * scale * X) @ others.T + near[:, None] + far


def covariances(settings: Array, X: Array, others: Array) -> Iterator[Any]:
    """Yield the covariances of `X` with the others, a few rows at a time."""
    for chunk in np.array_split(X, len(X) // 256 + 1):
        squares = squared_distances(settings, chunk, others)
        yield sum(height * matern(own)[0] for height, own in zip(settings[:, 0], squares, strict=True))


def with_noise(covariance: Array, settings: Array, weight: Array) -> Array:
    height, noise = settings[:, :2].sum(axis=0)
    if WEIGHT:
        noise = noise / weight.clip(1e-4)  # a light row is fitted loosely
    covariance.flat[:: len(covariance) + 1] += noise + 2e-7 * len(covariance) * height
    return covariance


def inverted(covariance: Array) -> Any:
    with warnings.catch_warnings():  # its noise keeps it invertible, however ill-conditioned it looks
        warnings.simplefilter("ignore", linalg.LinAlgWarning)
        return linalg.inv(covariance, assume_a="pos")


def gradient(settings: Array, X: Array, wanted: Array, weight: Array) -> Array:
    """Give the gradient of twice the log marginal likelihood with respect to the log settings."""
    alikes, fadings = zip(*map(matern, squared_distances(settings, X, X)), strict=True)
    inverse = inverted(with_noise(np.tensordot(settings[:, 0], alikes, 1), settings, weight))
    solved = inverse @ wanted
    pull, found = solved @ solved.T / wanted.shape[1] - inverse, []
    by_noise = pull.diagonal() @ (1 / weight.clip(1e-4)) if WEIGHT else pull.trace()
    for own, alike, fading in zip(settings, alikes, fadings, strict=True):
        view, slope = X * own[2:], pull * fading
        by_scale = 2 * (view * (slope @ view - slope.sum(axis=1)[:, None] * view)).sum(axis=0)
        found.append([own[0] * np.vdot(pull, alike), own[1] * by_noise, *own[0] * by_scale])
    return np.array(found)


def some_rows(distances: Array, count: int) -> Array:
    """Choose training rows for a region: the nearest for detail, and a sample of the rest for trends."""
    order, near = np.argsort(distances), int(count * NEARBY)
    return np.concatenate([order[:near], np.random.permutation(order[near:])[: count - near]])


def learn_settings(X: Array, wanted: Array, steps: int, weight: Array) -> Array:
    """Climb the likelihood of small batches. The kernels start with different reaches, and grow apart."""
    reaches = np.linspace(-1, 1, KERNELS) - np.log(X.var(axis=0).sum() + 1e-6) / 2
    start = np.random.normal(reaches[:, None], 0.7, (KERNELS, X.shape[1]))
    start = np.hstack([np.log([[1 / KERNELS, 0.2 / KERNELS]] * KERNELS), start], dtype=np.float32)
    logs, mean, square = start.copy(), 0 * start, 0 * start
    for step in range(steps):
        scales = np.exp(logs[:, 2:].max(axis=0) + 2 * np.random.randn(X.shape[1]), dtype=np.float32)
        rows = some_rows(np.square(X - X[np.random.randint(len(X))]) @ scales**2, BATCH_SIZE)
        climb = gradient(np.exp(logs), X[rows], wanted[rows], weight[rows]) - WEIGHT_DECAY * (logs - start)
        mean += 0.3 * (climb - mean)
        square += max(0.1, 1 / (step + 1)) * (climb**2 - square)
        logs += LEARNING_RATE * min(1, 2 - 2 * step / steps) * mean / (np.sqrt(square) + 0.1)
    return np.exp(logs)


def solve(
    model: Learnt, points: Array, wanted: Array, own: Array, size: int, left_out: Array, weight: Array
) -> Learnt:
    """Halve the rows `own` along their main axis until they fit in a region, and solve each region."""
    if len(points) >= 1.5 * size and len(own) > size * NEARBY:
        some = points[np.random.choice(own, 1000)]
        axis = randomized_svd(some - some.mean(axis=0), 1)[2][0]
        places = (points[own] * axis).sum(axis=1)
        halves = np.array_split(own[np.argsort(places)], 2)
        sides = [solve(model, points, wanted, half, size, left_out, weight) for half in halves]
        return {"axis": axis, "cut": np.median(places), "sides": sides}
    distances = np.square(points - points[own].mean(axis=0)).sum(axis=1)
    distances[own] = -1
    rows = some_rows(distances, max(size, len(own)))
    X, settings = model["X"][rows], model["settings"]
    covariance = with_noise(np.vstack(list(covariances(settings, X, X))), settings, weight[rows])
    if REGRESSION:
        solved = linalg.cho_solve(linalg.cho_factor(covariance.T, overwrite_a=True), wanted[rows])
    else:
        inverse = inverted(covariance)
        solved, inside = inverse @ wanted[rows], distances[rows] < 0
        left_out[rows[inside]] = (wanted[rows] - solved / inverse.diagonal()[:, None])[inside]
    return {"rows": rows, "solved": solved.astype(float)}


def posterior(model: Learnt, region: Learnt, X: Array) -> Array:
    """Send each row to its region, and predict it there."""
    if "rows" in region:
        parts = covariances(model["settings"], X, model["X"][region["rows"]])
        return np.vstack([part @ region["solved"] for part in parts])
    above = (X * model["stretch"] * region["axis"]).sum(axis=1) > region["cut"]
    found = np.zeros((len(X), len(model["middle"])))
    for side, chosen in zip(region["sides"], [~above, above], strict=True):
        if chosen.any():
            found[chosen] = posterior(model, side, X[chosen])
    return found


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> Learnt:
    """Learn the kernels, then solve regions as large as there is time for."""
    model: Learnt = {"X": X}
    if RECIPE.get("trend"):
        # Kernels alone would guess the mean far from the training rows.
        model["trend"] = Ridge(len(y) / 300).fit(X, y, weight)
        y = y - model["trend"].predict(X)
    wanted = y[:, None] if REGRESSION else np.eye(y.max() + 1)[y]
    model["middle"], model["unit"] = np.average(wanted, axis=0, weights=weight), wanted.std() + 1e-9
    wanted = ((wanted - model["middle"]) / model["unit"]).astype(np.float32)
    steps = min(max(int(seconds / (STEP_SECONDS + ROW_SECONDS * len(y))), 10), NUM_ITERATIONS)
    settings = model["settings"] = learn_settings(X, wanted, steps, weight)
    model["stretch"] = np.sqrt(settings[:, 0] @ settings[:, 2:].clip(0, 5) ** 2)
    sizes = (
        size
        for size in (4000, 3000, 2000, 1500, 1000)
        if 3 * len(y) * size * (PAIR_SECONDS + 6e-12 * size) < seconds
    )
    points, size = X * model["stretch"], min(next(sizes, 700), REGION_ROWS)
    left_out = np.zeros_like(wanted)
    model["regions"] = solve(model, points, wanted, np.arange(len(y)), size, left_out, weight)
    if not REGRESSION:
        # Probabilities are calibrated on what each row's score would have been had the row been left out.
        model["shrink"] = 0.6 * model["stretch"] / np.sqrt(points.var(axis=0).sum() + 1e-9)
        scores = np.hstack([left_out, X * model["shrink"]])
        model["calibration"] = LogisticRegression(C=3.0, max_iter=60).fit(scores, y, weight)
    return model


def predict_model(model: Learnt, X: Array) -> Any:
    scores = posterior(model, model["regions"], X)
    if not REGRESSION:
        return model["calibration"].predict_proba(np.hstack([scores, X * model["shrink"]]))
    if RECIPE.get("trend"):
        return model["trend"].predict(X) + model["middle"] + model["unit"] * scores[:, 0]
    return model["middle"] + model["unit"] * scores[:, 0]
