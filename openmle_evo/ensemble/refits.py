"""Fit the ensemble's members again on more rows, check what they then predict, and keep it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from openmle_evo import sizing
from openmle_evo.journal import Journal
from openmle_evo.records.fits import RefitRecord
from openmle_evo.records.node import Node
from openmle_evo.workers.pool import Pool
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions import agreement
from openmle_gym.predictions.arrays import Predictions, pack, perfect, unpack
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits, last_line


@dataclass(frozen=True)
class Refit:
    """`predictions` are the best there are for the sealed rows and then the test rows.

    With a `fault`, those for the test rows do not come from all labelled rows.
    """

    predictions: Predictions
    fault: str = ""


class Refits:
    """Where folds go forward in time, a member is also fitted on all that came before the sealed rows.

    That fit stands to them as the refit does to the test rows, so it gives the estimate and the reference.
    """

    def __init__(self, journal: Journal, cv: CrossValidation, predictions: Mapping[int, Predictions]) -> None:
        self._journal, self._cv, self._predictions = journal, cv, predictions
        self._dataset = dataset = cv.dataset
        labelled, sealed = np.arange(dataset.task.rows), cv.plan.sealed
        self.forward = dataset.times is not None
        self._splits: dict[str, Split] = {}
        if self.forward:
            past = np.delete(labelled, sealed)
            self._splits["the past"] = Split(past, np.concatenate([sealed, dataset.test]))
        if len(dataset.test):
            self._splits["all rows"] = Split(labelled, dataset.test)
        if not journal.settings.refit:
            self._splits.clear()
        self.done = {node: Refit(unpack(packed), r.fault) for node, (packed, r) in journal.refits().items()}

    def wanted(self, node: int) -> bool:
        return bool(self._splits) and node not in self.done

    def seconds(self, node: Node) -> float:
        """About how long its executions take."""
        folds = self._cv.plan.folds
        times = self._dataset.task.rows * len(folds) / sum(len(fold.train) for fold in folds)
        return sizing.refit_seconds(node, len(folds), times) * len(self._splits)

    async def run(self, node: int, pool: Pool, limits: Limits) -> None:
        """What a longer limit or a repaired machine could change is left for a resume to try again."""
        code, folded = self._journal.code(node), self._predictions[node]
        longer = limits.model_copy(update={"seconds": 3 * limits.seconds})
        jobs = {
            name: asyncio.create_task(
                pool.run(code, self._dataset, split, longer, -1, f"node {node}, refit on {name}")
            )
            for name, split in self._splits.items()
        }
        try:
            outcomes = {name: await job for name, job in jobs.items()}
        except InfrastructureError as error:
            self.done[node] = Refit(folded[self._cv.oof.stop :], f"it could not be run: {error}")
            return
        finally:
            for job in jobs.values():
                job.cancel()
        self.done[node] = refit = self._checked(folded, outcomes.get("the past"), outcomes.get("all rows"))
        if all(outcome.status not in ("timeout", "out_of_memory") for outcome in outcomes.values()):
            self._journal.add_refit(node, pack(refit.predictions), RefitRecord(fault=refit.fault))
        self.done = {id: found for id, found in self.done.items() if id in self._predictions}

    def _checked(self, folded: Predictions, past: FoldResult | None, whole: FoldResult | None) -> Refit:
        dataset, cv, sealed = self._dataset, self._cv, self._cv.plan.sealed
        reference = folded[cv.oof.stop :] if past is None or past.predictions is None else past.predictions
        if (last := whole or past) and last.predictions is None:
            return Refit(reference, f"it failed: {last_line(last.status, last.log)}")
        if whole is None or whole.predictions is None:
            return Refit(reference)
        if dataset.times is None:
            rows, validated = cv.held_out, folded[cv.oof]
        else:
            by_time = np.argsort(dataset.times[sealed], kind="stable")
            rows, validated = sealed[by_time], reference[by_time]
        task = dataset.task
        tolerance = agreement.tolerance(task, validated, perfect(task, dataset.y_true[rows]), self.forward)
        if not agreement.agrees(task, whole.predictions, reference[len(sealed) :], tolerance):
            return Refit(reference, agreement.DISAGREES)
        return Refit(np.concatenate([reference[: len(sealed)], whole.predictions]))
