"""Greedy ensemble selection on out-of-fold predictions, and a bootstrap interval for its score."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from openmle_evo.ensemble.calibration import calibrate
from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.predictions import cells
from openmle_gym.predictions.agreement import distances
from openmle_gym.predictions.arrays import Predictions, blend, perfect
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.predictions.labels import undecided
from openmle_gym.rows import Rows

ROUNDS = 20
MEMBERS = 8
MOST_ROWS = 50_000
MOST_CELLS = 200_000
MOST_ARRAYS = 500
MOST_ARRAY_CELLS = 500_000
RESAMPLES = 200
FEWEST_TIMES = FEWEST_SERIES = 5
JACKKNIFE_BLOCKS = 8
MARGIN = 2.0
"""A metric of labels overrules the Brier score only by so many standard errors."""


def combine(
    dataset: Dataset,
    weights: Mapping[int, float],
    predictions: Mapping[int, Predictions],
    calibration: Calibration | None = None,
) -> Predictions:
    """Blend the nodes' predictions by these weights, and apply the calibration."""
    return blend(dataset.task, [predictions[node] for node in weights], list(weights.values()), calibration)


def calibration_for(
    dataset: Dataset, rows: Rows, weights: Mapping[int, float], predictions: Mapping[int, Predictions]
) -> Calibration | None:
    """Fit a calibration for a blend of several nodes. A lone program's predictions stay as they are."""
    if len(weights) == 1 or dataset.task.array:
        return None
    kept = _sample_rows(len(rows), max(MOST_CELLS // len(dataset.task.outputs), 5000))
    return calibrate(
        dataset, rows[kept], combine(dataset, weights, {n: predictions[n][kept] for n in weights})
    )


def select(
    dataset: Dataset, rows: Rows, candidates: Mapping[int, Predictions], seconds: float
) -> dict[int, float]:
    """Select an ensemble greedily, with replacement, from `candidates` (best first). Return weights by node.

    Candidates, members and rounds are all bounded, so the room to overfit does not grow with the run.
    Probabilities that stand in for labels are selected by their Brier score, which is far less noisy than a
    metric of labels, unless that metric finds the result clearly worse.
    """
    deadline, task, leader = time.monotonic() + seconds, dataset.task, next(iter(candidates))
    if task.form == "string":
        return {leader: 1.0}
    dataset, rows, candidates = _sample(dataset, rows, candidates)
    if undecided(task, candidates[leader]):
        weights = _greedy(dataset, candidates, lambda blended: -brier_score(dataset, rows, blended), deadline)
        if not clearly_behind(
            dataset, rows, combine(dataset, weights, candidates), candidates[leader], MARGIN
        ):
            return weights

    def fitness(blended: Predictions) -> float:
        try:
            return task.fitness(dataset.score(rows, blended))
        except Unscorable:
            return -np.inf

    return _greedy(dataset, candidates, fitness, deadline)


def _greedy(
    dataset: Dataset,
    candidates: Mapping[int, Predictions],
    fitness: Callable[[Predictions], float],
    deadline: float,
) -> dict[int, float]:
    best = chosen = Counter([next(iter(candidates))])
    best_fitness = fitness(combine(dataset, best, candidates))
    for _ in range(ROUNDS):
        # One more vote often changes nothing. A tie goes to a new member, which opens the way to a gain.
        nodes = sorted(candidates if len(chosen) < MEMBERS else chosen, key=chosen.__getitem__)
        options = (chosen + Counter([node]) for node in nodes if time.monotonic() < deadline)
        scored = ((fitness(combine(dataset, option, candidates)), option) for option in options)
        reached, chosen = max(scored, key=lambda pair: pair[0], default=(best_fitness, best))
        if reached > best_fitness + 1e-12 * abs(best_fitness):
            best_fitness, best = reached, chosen
    return {node: count / best.total() for node, count in best.items()}


def brier_score(dataset: Dataset, rows: Rows, probabilities: Predictions) -> float:
    errors = distances(dataset.task, probabilities, dataset.y_true[rows])
    return float(np.average(errors, weights=dataset.weights(rows)))


def smooth_gain(dataset: Dataset, rows: Rows, own: Predictions, other: Predictions) -> float | None:
    """Estimate by their Brier scores how far `own` is ahead of `other`, in the units of a metric of labels.

    None unless both are probabilities whose labels score too alike for the metric to tell.
    """
    if not (undecided(dataset.task, own) and undecided(dataset.task, other)):
        return None
    labels = dataset.decided(rows, own), dataset.decided(rows, other)
    if any(clearly_behind(dataset, rows, one, rival, MARGIN) for one, rival in (labels, labels[::-1])):
        return None
    before = brier_score(dataset, rows, other)
    saved = (before - brier_score(dataset, rows, own)) / (before or 1)
    return saved * error(dataset, rows, dataset.score(rows, labels[1]))


def sampled_share(dataset: Dataset, rows: Rows) -> float:
    """The share of these rows, or of their cells, that `select` scores at each step."""
    if not dataset.task.array:
        return min(1, MOST_ROWS / len(rows))
    of_cells = 1 if dataset.metric.source else MOST_ARRAY_CELLS / cells.count(dataset.y_true[rows])
    return min(1, MOST_ARRAYS / len(rows), of_cells)


def _sample(
    dataset: Dataset, rows: Rows, candidates: Mapping[int, Predictions]
) -> tuple[Dataset, Rows, Mapping[int, Predictions]]:
    """Keep few enough rows, and cells of arrays, to score them hundreds of times."""
    kept = _sample_rows(len(rows), MOST_ARRAYS if dataset.task.array else MOST_ROWS)
    rows, candidates = rows[kept], {node: found[kept] for node, found in candidates.items()}
    if not dataset.task.array or dataset.metric.source:  # A custom metric may need neighbouring cells.
        return dataset, rows, candidates
    y_true, *sampled = cells.sample(dataset.y_true[rows], candidates.values(), MOST_ARRAY_CELLS)
    dataset = replace(dataset, y_true=y_true, sample_weight=dataset.weights(rows))
    return dataset, np.arange(len(rows)), dict(zip(candidates, sampled, strict=True))


def interval(
    dataset: Dataset, rows: Rows, predictions: Predictions, seconds: float
) -> tuple[float, float] | None:
    """Bootstrap a 95% percentile interval for the score. None if there was no time, or no spread.

    Rows that err together are drawn together: a group's, a series', or those that are near in time.
    """
    deadline = time.monotonic() + seconds
    rng = np.random.default_rng(0)
    clusters = _clusters(dataset, rows)
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts, count = np.cumsum(sizes) - sizes, len(sizes)
    size = min(count, max(20, count * (MOST_ROWS // 10) // len(rows)))
    scores, score = [], dataset.scorer(rows, predictions)
    for _ in range(RESAMPLES if count > 1 else 0):
        if time.monotonic() > deadline:
            break
        picked = rng.integers(count, size=size)
        ends = np.cumsum(sizes[picked])
        drawn = order[np.arange(ends[-1]) + np.repeat(starts[picked] + sizes[picked] - ends, sizes[picked])]
        try:
            scores.append(score(drawn))
        except Unscorable:
            continue
    if len(scores) < RESAMPLES // 5:
        return None
    centre = dataset.score(rows, predictions)
    # A resample of fewer clusters than there are spreads wider, by the square root of the ratio.
    scale = np.sqrt(size / count) * _small_sample_factor(count)
    low, high = centre + (np.quantile(scores, [0.025, 0.975]) - centre) * scale
    best = perfect_score(dataset, rows)
    if dataset.task.higher_is_better:
        high = min(high, max(best, *scores))
    else:
        low = max(low, min(best, *scores))
    return (float(low), float(high)) if low < high else None


def clearly_behind(dataset: Dataset, rows: Rows, own: Predictions, other: Predictions, margin: float) -> bool:
    """Whether `own` scores worse than `other`, by more than `margin` jackknife standard errors."""
    block = np.arange(len(rows)) % JACKKNIFE_BLOCKS
    own, other = dataset.decided(rows, own), dataset.decided(rows, other)

    def lag(kept: np.ndarray) -> float:
        return dataset.task.fitness(
            dataset.score(rows[kept], other[kept]) - dataset.score(rows[kept], own[kept])
        )

    try:
        if (whole := lag(block >= 0)) <= 0:
            return False
        jackknife = [lag(block != left_out) for left_out in range(JACKKNIFE_BLOCKS)]
    except Unscorable:
        return False
    return bool(whole > margin * np.std(jackknife) * np.sqrt(JACKKNIFE_BLOCKS - 1))


def error(dataset: Dataset, rows: Rows, score: float) -> float:
    """Measure how far a score on these rows falls short of a perfect one."""
    return max(dataset.task.fitness(perfect_score(dataset, rows) - score), 0.0)


def perfect_score(dataset: Dataset, rows: Rows) -> float:
    return dataset.score(rows, perfect(dataset.task, dataset.y_true[rows]))


def _clusters(dataset: Dataset, rows: Rows) -> Rows:
    """Number the clusters of rows that are resampled together, from 0 up, and give each row's."""
    if dataset.times is None:
        return np.unique(rows if dataset.units is None else dataset.units[rows], return_inverse=True)[1]
    if dataset.series is not None and len(np.unique(dataset.series[rows])) >= FEWEST_SERIES:
        return np.unique(dataset.series[rows], return_inverse=True)[1]
    times, ranks = np.unique(dataset.times[rows], return_inverse=True)
    if len(times) < FEWEST_TIMES:
        return np.arange(len(rows))
    return np.asarray(ranks // round(len(times) ** (1 / 3)))


def _small_sample_factor(count: int) -> float:
    """Correct a bootstrap over few clusters, which is too narrow: Student's interval over the normal one."""
    if count > 100:
        return 1.0
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(count - 1, 0.975) / ndtri(0.975) * np.sqrt(count / (count - 1)))


def _sample_rows(count: int, most: int) -> Rows:
    return np.arange(count) if count <= most else np.random.default_rng(0).choice(count, most, replace=False)
