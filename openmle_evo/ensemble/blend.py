"""A snapshot of an ensemble and its predictions, which a thread can score while the search goes on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from openmle_evo.ensemble import selection
from openmle_evo.ensemble.refits import Refit
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.predictions.calibration import Calibration, DecisionRule
from openmle_gym.predictions.labels import decide

REFIT_GAIN = 0.1
"""The share of its error that a refit is assumed to save. With time-ordered folds it may be all of it."""
LONG_FIT_GAIN = 0.2
"""The further share that a long fit is assumed to save."""


@dataclass(frozen=True)
class Blend:
    """The members' weights and predictions. `fitted` is the calibration that their folds gave."""

    cv: CrossValidation
    weights: dict[int, float]
    fitted: Calibration | None
    best: Node
    fold_predictions: Mapping[int, Predictions]
    refits: Mapping[int, Refit]
    models: dict[int, tuple[str, ...]]

    @property
    def long_fits(self) -> dict[int, float]:
        """The seconds of each member's long fit, if it has one that is used."""
        records = {node: self.refits[node].record for node in self.weights if node in self.refits}
        return {node: round(each.seconds) for node, each in records.items() if each.long and not each.fault}

    @property
    def calibration(self) -> Calibration | None:
        """None beside a long fit, which lacks the faults that the folds' calibration corrects."""
        return None if self.long_fits else self.fitted

    @cached_property
    def rule(self) -> DecisionRule | None:
        return self.cv.dataset.rule(self.cv.held_out, self.out_of_fold())

    def rule_of(self, node: int) -> DecisionRule | None:
        """Fit the decision rule of one node alone."""
        if self.weights.keys() == {node}:
            return self.rule
        return self.cv.dataset.rule(self.cv.held_out, self.fold_predictions[node][self.cv.oof])

    def out_of_fold(self) -> Predictions:
        """Blend the out-of-fold predictions. They stay undecided, since `rule` has seen their labels."""
        return self._combine({node: self.fold_predictions[node][self.cv.oof] for node in self.weights})

    def unseen(self) -> Predictions:
        """Blend the predictions for the sealed rows and then the test rows."""
        blended = self._combine({node: self._unseen_by(node) for node in self.weights})
        return decide(self.cv.dataset.task, blended, self.rule)

    def sealed_by(self, node: int) -> Predictions:
        """Give what one node alone predicts for the sealed rows."""
        own = self._unseen_by(node)[: len(self.cv.plan.sealed)]
        return decide(self.cv.dataset.task, own, self.rule_of(node))

    def may_replace(self, present: Result, gain: float) -> bool:
        """Whether this blend, so far ahead out of fold, is at least as good as the present submission.

        One that has had less of its final fits than the present one must make that up out of fold.
        """
        if self.long_fits.keys() > present.long_fits.keys() and self.weights == present.members:
            return True  # Its score differs only by the calibration that it has dropped.
        dataset = self.cv.dataset
        # The present members' refits may be found faulty now, if format 1 took them unchecked.
        usable = [node for node, refit in self.refits.items() if not refit.fault or node in present.refitted]

        def lost(had: Iterable[int], has: Iterable[int]) -> float:
            return max(sum(present.members[n] for n in had) - sum(self.weights.get(n, 0) for n in has), 0)

        handicap = lost(present.refitted, usable) * (REFIT_GAIN if dataset.times is None else 1)
        handicap += lost(present.long_fits, self.long_fits) * LONG_FIT_GAIN
        if handicap < 1e-9:
            return gain >= -1e-9 * abs(present.score)
        return gain > handicap * selection.error(dataset, self.cv.held_out, present.score)

    def _unseen_by(self, node: int) -> Predictions:
        refit = self.refits.get(node)
        return refit.predictions if refit else self.fold_predictions[node][self.cv.oof.stop :]

    def _combine(self, members: Mapping[int, Predictions]) -> Predictions:
        return selection.combine(self.cv.dataset, self.weights, members, self.calibration)
