"""Cross-validate a program: run it on each fold, and combine the results into one score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions, blend, joined
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Limits, Status
from openmle_gym.splits import SplitPlan
from openmle_gym.staged.source import parse
from openmle_gym.staged.times import StageTimes


@dataclass(frozen=True)
class CVResult:
    """A program's result over all folds.

    `times` are summed over the folds. `score` and `predictions` are set only if the status is ok.
    """

    status: Status
    score: float | None
    log: str
    times: StageTimes
    predictions: Predictions | None = None
    fold_scores: tuple[float | None, ...] = ()


class CrossValidation:
    """Defines the rows that each fold predicts, and combines the folds' results.

    A `CVResult`'s predictions are out-of-fold for `held_out`. If the folds also predicted the sealed rows and
    the test rows, as they do on `splits`, those follow, bagged over the folds. The slices `oof`, `sealed` and
    `test` pick out these parts.
    """

    def __init__(self, dataset: Dataset, plan: SplitPlan) -> None:
        self.dataset = dataset
        self.unseen = np.concatenate([plan.sealed, dataset.test])
        self._use(plan)

    @property
    def bagged(self) -> range:
        """The folds that predict the unseen rows. Forward in time only the last, as the rest are stale."""
        return range(len(self.plan.folds))[0 if self.dataset.times is None else -1 :]

    @property
    def unseen_ratio(self) -> float:
        """The sealed and test rows, as a multiple of a fold's held-out rows."""
        return len(self.unseen) / len(self.plan.folds[-1].query)

    def narrow(self, count: int) -> None:
        """Keep only `count` folds, or as many more as can be scored. Forward in time, these are the last."""
        folds = self.plan.folds
        for size in range(count, len(folds)):
            kept = folds[:size] if self.dataset.times is None else folds[-size:]
            rows = np.concatenate([fold.query for fold in kept])
            if self.try_score(rows, self.dataset.constant(Split(rows, rows))) is not None:
                self._use(SplitPlan(self.plan.sealed, kept))
                return

    def out_of_fold(self, results: Sequence[FoldResult]) -> Predictions:
        """Join the out-of-fold predictions of the folds run so far. They cover the start of `held_out`."""
        return joined(self.dataset.task, [own for own, _ in self._parts(results)])

    def fold_scores(self, results: Sequence[FoldResult]) -> tuple[float | None, ...]:
        """Score each of the folds run so far."""
        return self._by_fold(self._decided(results)) if self._parts(results) else ()

    def result(self, results: Sequence[FoldResult]) -> CVResult:
        """Combine the folds' results, which must hold a failure or else cover every fold in order."""
        times = sum((result.times for result in results), StageTimes())
        for result in results:
            if result.status != "ok":
                return CVResult(result.status, None, result.log, times, None, self.fold_scores(results))
        log, own, decided = results[0].log, self.out_of_fold(results), self._decided(results)
        try:
            score = self.dataset.score(self.held_out, decided)
        except Unscorable as error:
            return CVResult("invalid_submission", None, f"{log}\nInvalid submission: {error}".lstrip(), times)
        scores = self._by_fold(decided) if len(results) > 1 else (score,)
        unseen = [rest for _, rest in self._parts(results)[self.bagged.start :]]
        return CVResult(
            "ok", score, log, times, self.completed(own, unseen) if len(unseen[0]) else own, scores
        )

    def completed(self, out_of_fold: Predictions, unseen: Sequence[Predictions]) -> Predictions:
        """Add what the `bagged` folds predicted for the unseen rows."""
        task = self.dataset.task
        return joined(task, [out_of_fold, blend(task, unseen, [1.0] * len(unseen))])

    def try_score(self, rows: Rows, predictions: Predictions) -> float | None:
        try:
            return self.dataset.score(rows, predictions)
        except Unscorable:
            return None

    def _use(self, plan: SplitPlan) -> None:
        self.plan = plan
        self.splits = [Split(fold.train, np.concatenate([fold.query, self.unseen])) for fold in plan.folds]
        self.held_out = np.concatenate([fold.query for fold in plan.folds])
        self.oof = slice(0, len(self.held_out))
        self.sealed = slice(self.oof.stop, self.oof.stop + len(plan.sealed))
        self.test = slice(self.sealed.stop, None)

    def splits_for(self, program: str) -> Sequence[Split]:
        """Give the splits to run a program on. A staged one can predict the unseen rows later, if need be."""
        return self.plan.folds if parse(program) else self.splits

    def _decided(self, results: Sequence[FoldResult]) -> Predictions:
        own = self.out_of_fold(results)
        return self.dataset.decided(self.held_out[: len(own)], own)

    def _by_fold(self, predictions: Predictions) -> tuple[float | None, ...]:
        parts = np.split(predictions, np.cumsum([len(fold.query) for fold in self.plan.folds])[:-1])
        folds = zip(self.plan.folds, parts, strict=True)
        return tuple(self.try_score(fold.query, part) for fold, part in folds if len(part))

    def _parts(self, results: Sequence[FoldResult]) -> list[tuple[Predictions, Predictions]]:
        """Cut each fold's predictions in two: its held-out rows, and any unseen rows."""
        return [
            (result.predictions[: len(fold.query)], result.predictions[len(fold.query) :])
            for fold, result in zip(self.plan.folds, results, strict=False)
            if result.predictions is not None
        ]


def cross_validate(
    evaluator: Evaluator, dataset: Dataset, plan: SplitPlan, program: str, limits: Limits
) -> CVResult:
    """Cross-validate a program, one fold after another, and stop at the first failure."""
    cv = CrossValidation(dataset, plan)
    results = []
    for split in cv.splits_for(program):
        results.append(evaluator.run(program, dataset, split, limits))
        if results[-1].status != "ok":
            break
    return cv.result(results)
