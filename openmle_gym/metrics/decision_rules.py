"""Fit the decision rule that suits a metric: thresholds, class weights, or cuts between grades.

Each search is along one parameter, so that a few hundred rows are enough for it.
"""

from collections.abc import Sequence

import numpy as np

from openmle_gym.errors import Unscorable
from openmle_gym.metrics.builtin import Array, Metric, Weights
from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.predictions.labels import decide
from openmle_gym.task import Task

CANDIDATES, PARTS = 33, 5
CUSTOM_CANDIDATES, CUSTOM_PARTS = 9, 2
"""Fewer, since each score by a custom metric may take an execution in a sandbox."""
SMOOTHING = 0.04
"""The width of the kernel that smooths the candidates' scores, as a share of their range."""
MOST_ROWS, MOST_CELLS = 50_000, 1_000_000


def fit_rule(
    task: Task, metric: Metric, y_true: Array, probabilities: Array, weights: Weights
) -> DecisionRule | None:
    """Fit a rule on these rows. None stands for the likeliest class."""
    return _fit(task, metric, y_true, probabilities, weights, [np.ones(len(y_true), bool)])[0]


def cross_decide(task: Task, metric: Metric, y_true: Array, probabilities: Array, weights: Weights) -> Array:
    """Label each part of the rows by a rule fitted on the other parts, so that the score is not flattered."""
    count = CUSTOM_PARTS if metric.source else PARTS
    parts = np.random.default_rng(0).permutation(len(y_true)) % count
    labels = decide(task, probabilities)
    rules = _fit(task, metric, y_true, probabilities, weights, [parts != part for part in range(count)])
    for part, rule in enumerate(rules):
        labels[parts == part] = decide(task, probabilities[parts == part], rule)
    return labels


def _fit(
    task: Task,
    metric: Metric,
    y_true: Array,
    probabilities: Array,
    weights: Weights,
    subsets: Sequence[Array],
) -> list[DecisionRule | None]:
    """Fit a rule on each subset of the rows."""
    counts_hits = task.metric == "accuracy" or (task.metric == "f1_micro" and task.kind != "multilabel")
    if not len(y_true) or (counts_hits and not metric.source):
        return [None] * len(subsets)
    if len(y_true) > (most := min(MOST_ROWS, MOST_CELLS // probabilities[0].size)):
        kept = np.random.default_rng(0).choice(len(y_true), most, replace=False)
        y_true, probabilities, weights = y_true[kept], probabilities[kept], _some(weights, kept)
        subsets = [subset[kept] for subset in subsets]
    if task.kind == "multilabel" and task.metric != "f1_micro" and not metric.source:
        # The metric is a mean over the labels, each of which is a task of its own.
        own = zip(y_true.T[:, :, None], probabilities.T[:, :, None], strict=True)
        by_label = [_search(task, metric, labels, given, weights, subsets) for labels, given in own]
        return [
            DecisionRule(thresholds=tuple(rule.thresholds[0] if rule else 0.5 for rule in rules))
            for rules in zip(*by_label, strict=True)
        ]
    return _search(task, metric, y_true, probabilities, weights, subsets)


def _search(
    task: Task,
    metric: Metric,
    y_true: Array,
    probabilities: Array,
    weights: Weights,
    subsets: Sequence[Array],
) -> list[DecisionRule | None]:
    rules = _candidates(
        task, y_true, probabilities, weights, CUSTOM_CANDIDATES if metric.source else CANDIDATES
    )
    labels = [decide(task, probabilities, rule) for rule in (None, *rules)]

    def best(rows: Array) -> DecisionRule | None:
        truth, counts = y_true[rows], _some(weights, rows)
        if not len(truth) or (counts is not None and not counts.any()):
            return None
        try:
            scores = [task.fitness(metric.function(task, truth, each[rows], counts)) for each in labels]
        except Unscorable:
            return None
        if not np.isfinite(scores).all():
            return None
        peak = _peak(np.array(scores[1:]))
        return rules[peak] if scores[1 + peak] > scores[0] else None

    return [best(np.flatnonzero(subset)) for subset in subsets]


def _candidates(
    task: Task, y_true: Array, probabilities: Array, weights: Weights, count: int
) -> list[DecisionRule]:
    """List rules in the order of their parameter. Of the labels they know only how common each class is."""
    if task.kind != "multiclass":
        ends = np.clip([probabilities.min(), probabilities.max()], 1e-3, 1 - 1e-3)
        low, high = np.log(ends / (1 - ends))
        logits = np.linspace(low, high, count + 2)[1:-1]
        return [DecisionRule(thresholds=(threshold,)) for threshold in 1 / (1 + np.exp(-logits))]
    grades = np.arange(len(task.classes))
    if task.metric == "qwk":
        # Expected grades crowd around their mean, while kappa is highest if they spread as the true ones do.
        mean = probabilities.mean(axis=0) @ grades
        cuts = mean + np.outer(np.geomspace(1.25, 0.125, count), grades[1:] - 0.5 - mean)
        return [DecisionRule(cuts=tuple(row)) for row in cuts]
    counts = np.bincount(y_true, weights, len(grades))[grades]
    sizes = counts / (counts.mean() or 1) + len(grades) / len(y_true)  # As if each class had one row more.
    return [DecisionRule(class_weights=tuple(sizes**-power)) for power in np.linspace(-0.5, 1.5, count)]


def _peak(scores: Array) -> int:
    """Find the best place after smoothing, since a lone peak is luck. Of ties, take the middle."""
    places = np.linspace(0, 1, len(scores))
    kernel = np.exp(-np.square((places[:, None] - places) / SMOOTHING) / 2)
    smooth = kernel @ scores / kernel.sum(axis=1)
    ties = np.flatnonzero(smooth >= smooth.max() - 1e-9 * np.ptp(scores))
    return int(ties[len(ties) // 2])


def _some(weights: Weights, rows: Array) -> Weights:
    return None if weights is None else weights[rows]
