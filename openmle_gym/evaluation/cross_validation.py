"""Cross-validate a program: run it on each fold, and combine the results into one score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions, blend
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits, Status
from openmle_gym.splits import SplitPlan


@dataclass(frozen=True)
class CVResult:
    """A program's result over all folds.

    `seconds` is summed over the folds. `score` and `predictions` are set only if the status is ok.
    """

    status: Status
    score: float | None
    log: str
    seconds: float
    predictions: Predictions | None = None


class CrossValidation:
    """Defines the rows that each fold predicts, and combines the folds' results.

    A `CVResult`'s predictions are out-of-fold for `held_out`, then bagged over the folds for the sealed rows
    and the test rows. The slices `oof`, `sealed` and `test` pick out those parts. Where folds go forward in
    time, only the last fold predicts the sealed and test rows, since the others are stale.
    """

    def __init__(self, dataset: Dataset, plan: SplitPlan) -> None:
        self.dataset = dataset
        self.plan = plan
        self.splits = [
            Split(f.train, np.concatenate([f.query, plan.sealed, dataset.test])) for f in plan.folds
        ]
        self.held_out = np.concatenate([fold.query for fold in plan.folds])
        self.oof = slice(0, len(self.held_out))
        self.sealed = slice(self.oof.stop, self.oof.stop + len(plan.sealed))
        self.test = slice(self.sealed.stop, None)

    def out_of_fold(self, results: Sequence[FoldResult]) -> Predictions:
        """Join the out-of-fold predictions of the folds run so far. They cover the start of `held_out`."""
        return np.concatenate([own for own, _ in self._parts(results)])

    def result(self, results: Sequence[FoldResult]) -> CVResult:
        """Combine the folds' results, which must hold a failure or else cover every fold in order."""
        seconds = sum(result.seconds for result in results)
        for result in results:
            if result.status != "ok":
                return CVResult(result.status, None, result.log, seconds)
        log, own = results[0].log, self.out_of_fold(results)
        try:
            score = self.dataset.score(self.held_out, own)
        except Unscorable as error:
            return CVResult(
                "invalid_submission", None, f"{log}\nInvalid submission: {error}".lstrip(), seconds
            )
        shared = [rest for _, rest in self._parts(results)]
        shared = shared if self.dataset.times is None else shared[-1:]
        bagged = blend(self.dataset.task, shared, [1.0] * len(shared))
        return CVResult("ok", score, log, seconds, np.concatenate([own, bagged]))

    def _parts(self, results: Sequence[FoldResult]) -> list[list[Predictions]]:
        """Cut each fold's predictions in two: its held-out rows, and the sealed and test rows."""
        return [
            np.split(result.predictions, [len(fold.query)])
            for fold, result in zip(self.plan.folds, results, strict=False)
            if result.predictions is not None
        ]


def cross_validate(
    evaluator: Evaluator, dataset: Dataset, plan: SplitPlan, program: str, limits: Limits
) -> CVResult:
    """Cross-validate a program, one fold after another, and stop at the first failure."""
    cv = CrossValidation(dataset, plan)
    results = []
    for split in cv.splits:
        results.append(evaluator.run(program, dataset, split, limits))
        if results[-1].status != "ok":
            break
    return cv.result(results)
