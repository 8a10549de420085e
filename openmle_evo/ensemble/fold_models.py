"""A node's models from its folds: keep them, and predict the sealed and test rows with them when needed."""

from dataclasses import replace

from openmle_evo.storage.models import Models
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.waiting import until_failure
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.staged.times import StageTimes

DAMAGED = "The fitted model could not be loaded"
"""What staged/stages.py then says."""
UNSEEN = "[It worked on the held-out rows, but failed on the other rows that it must predict]"


class FoldModels:
    """`promoted` chooses between the models that a node was scored with, and those of its promotion."""

    def __init__(self, jobs: Jobs, cv: CrossValidation, models: Models) -> None:
        self._jobs, self._cv, self._models = jobs, cv, models

    def save(self, node: int, fold: int, result: FoldResult, promoted: bool = False) -> FoldResult:
        """Save the result's model if it may be needed, and return the result without it."""
        if fold in self._cv.bagged:
            self._models.save(node, _name(fold, promoted), result.model)
        return replace(result, model=None)

    def paths(self, node: int, promoted: bool) -> tuple[str, ...]:
        return tuple(Models.path(node, _name(fold, promoted)) for fold in self._cv.bagged)

    def is_complete(self, predictions: Predictions) -> bool:
        """Whether a node's predictions cover the sealed and test rows."""
        return len(predictions) == len(self._cv.held_out) + len(self._cv.unseen)

    def for_unseen(self, limits: Limits) -> Limits:
        """Lengthen the time limit if the sealed and test rows outnumber a fold's."""
        return limits.model_copy(update={"seconds": round(limits.seconds * max(1, self._cv.unseen_ratio))})

    def are_kept(self, node: int, promoted: bool) -> bool:
        return all(self._models.has(node, _name(fold, promoted)) for fold in self._cv.bagged)

    async def complete(
        self, node: int, code: str, out_of_fold: Predictions, limits: Limits, promoted: bool = False
    ) -> FoldResult:
        """Add the sealed and test rows to a staged node's predictions. A lost model is fitted again."""
        cv = self._cv
        limits = self.for_unseen(limits)

        async def predict(fold: int) -> FoldResult:
            split, name = Split(cv.plan.folds[fold].train, cv.unseen), f"node {node}, test rows"
            result = None
            if (model := self._models.load(node, _name(fold, promoted))) is not None:
                result = await self._jobs.run(code, split, limits, -1, name, model=model)
            if result is None or (result.status != "ok" and DAMAGED in result.log):
                result = self.save(node, fold, await self._jobs.run(code, split, limits, -1, name), promoted)
            return result

        results = await until_failure(map(predict, cv.bagged))
        times = sum((result.times for result in results), StageTimes())
        if results[-1].status != "ok":
            return FoldResult(results[-1].status, f"{UNSEEN}\n{results[-1].log}", times)
        unseen = [result.predictions for result in results if result.predictions is not None]
        return FoldResult("ok", "", times, cv.completed(out_of_fold, unseen))


def _name(fold: int, promoted: bool) -> str:
    return f"{'promotion' if promoted else 'fold'}{fold + 1}"
