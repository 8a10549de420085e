"""Warnings about a submission that its scores do not show."""

from collections.abc import Iterator, Mapping

from openmle_evo.ensemble import selection
from openmle_evo.ensemble.refits import Refit
from openmle_evo.records.node import Node
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.predictions.agreement import not_used
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.system.digits import score_text

WARNING_RATIO = 1.5
"""The ratio of sealed to out-of-fold error, or of test to sealed rows, above which to warn."""
BOOTSTRAP_SECONDS = 0.5


def of_refits(cv: CrossValidation, refits: Mapping[int, Refit | None]) -> Iterator[str]:
    """Warn of refits that were not used, and of time-ordered test rows that lie far beyond the training rows.

    `refits` has each member's, or None where there was no time for one.
    """
    for node, refit in refits.items():
        if refit and refit.fault:
            yield not_used(node, refit.fault)
    dataset = cv.dataset
    if dataset.times is None or not len(dataset.test):
        return
    if stale := [str(node) for node, refit in refits.items() if refit is None or refit.fault]:
        yield (
            f"Node {', '.join(stale)} predicted the test rows without seeing the latest labelled rows. "
            "If things change over time, the submission is worse than expected."
        )
    if len(dataset.test) > WARNING_RATIO * len(cv.plan.sealed):
        yield (
            f"The {len(dataset.test):,} test rows reach further ahead than the {len(cv.plan.sealed):,} "
            "sealed rows did. If things change over time, the submission is worse than expected."
        )


def of_best(cv: CrossValidation, best: Node, sealed: Predictions) -> Iterator[str]:
    """Warn if the incumbent is far worse on the sealed rows than out of fold, by more than noise explains."""
    dataset, rows, task = cv.dataset, cv.plan.sealed, cv.dataset.task
    assert best.score is not None
    try:
        score = dataset.score(rows, sealed)
        if selection.error(dataset, rows, score) <= WARNING_RATIO * selection.error(
            dataset, cv.held_out, best.score
        ):
            return
    except Unscorable:
        return
    spread = selection.interval(dataset, rows, sealed, BOOTSTRAP_SECONDS) or (score,)
    if task.fitness(best.score) > max(map(task.fitness, spread)):
        cause = (
            "It may know the held-out rows by heart, as by pasting labels that an earlier program printed"
            if dataset.times is None
            else "The latest rows may differ from the earlier ones, or it has learnt those by heart"
        )
        yield (
            f"Node {best.id} (best.py) is far worse on the sealed rows than out of fold: {task.metric} "
            f"{score_text(score, 4)} against {score_text(best.score, 4)}. {cause}. "
            "Do not trust its out-of-fold score."
        )
