"""Give the ensemble's members their final fits, check what they then predict, and keep it.

A refit has all labelled rows, so it can only be compared with the member's folds. A long fit has much more
time or many more rows, so it should differ from them. It leaves out the sealed rows, and is checked on those.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from openmle_evo import sizing
from openmle_evo.ensemble.selection import clearly_behind
from openmle_evo.journal import Journal
from openmle_evo.records.fits import RefitRecord
from openmle_evo.records.node import Node
from openmle_evo.storage.models import Models
from openmle_evo.workers.jobs import Jobs
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions import agreement
from openmle_gym.predictions.arrays import Predictions, joined, pack, perfect, unpack
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits, last_line
from openmle_gym.splits import fewer
from openmle_gym.staged.source import feature_codes, parse

MARGIN = 2.0
"""A fit is refused if it is this many standard errors behind the member's folds on the sealed rows."""
FAR_LONGER = 20
BEHIND = "it did clearly worse on the sealed rows than the member's folds"
PAST, WHOLE = "the past", "all rows"


@dataclass(frozen=True)
class Refit:
    """`predictions` are the best there are for the sealed rows and then the test rows."""

    predictions: Predictions
    record: RefitRecord

    @property
    def fault(self) -> str:
        return self.record.fault


class Refits:
    """Where folds go forward in time, a member is also fitted on all that came before the sealed rows.

    That fit stands to them as the refit does to the test rows, so it gives the estimate and the reference.
    """

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        predictions: Mapping[int, Predictions],
        jobs: Jobs,
        models: Models,
    ) -> None:
        self._journal, self._cv, self._predictions = journal, cv, predictions
        self._dataset, self._jobs, self._models = cv.dataset, jobs, models
        self._allowed = journal.settings.refit
        self.is_staged = lru_cache(maxsize=256)(lambda node: parse(journal.code(node)) is not None)
        self.forward = cv.dataset.times is not None
        self.done = {
            node: Refit(unpack(packed), record) for node, (packed, record) in journal.refits().items()
        }

    @property
    def sampled(self) -> bool:
        """Whether the search had only a small sample of the rows."""
        return sizing.is_sample(self._dataset.task, len(self._cv.plan.folds[-1].train))

    def wanted(self, node: int, long_seconds: float = 0) -> bool:
        """Whether the node lacks a refit or, given the seconds for one, a long fit of half as many."""
        if node in self.done:
            return self._allowed and self.done[node].record.seconds < long_seconds / 2
        return self._allowed and bool(len(self._dataset.test) or self.executions(node, bool(long_seconds)))

    def forget(self, node: int) -> None:
        """Drop a refit that rests on predictions which the node no longer has. A long fit needs none."""
        if (refit := self.done.get(node)) and (refit.fault or not refit.record.long):
            del self.done[node]
            self._journal.drop_refit(node)

    def executions(self, node: int, long: bool) -> list[str]:
        """Name the fits that make up a node's refit. With no test rows, only a saved model is of any use."""
        whole = bool(len(self._dataset.test)) or self.is_staged(node)
        return [PAST] * (long or self.forward) + [WHOLE] * (whole and (self.forward or not long))

    def seconds(self, node: Node) -> float:
        """About how long an ordinary refit's executions take."""
        folds = self._cv.plan.folds
        times = self._dataset.task.rows * len(folds) / sum(len(fold.train) for fold in folds)
        return sizing.refit_seconds(node, len(folds), times) * (1 + self.forward)

    async def run(self, node: Node, limits: Limits, long_seconds: float = 0, proved: bool = False) -> None:
        """Refit a node, in about `long_seconds` if those are given.

        It is a long fit if a promotion has `proved` that time helps, or if it far outgrows the folds' fits.
        Otherwise the sealed rows are worth more as training rows than as a check.
        What a longer limit or a repaired machine could change is left for a resume to try again.
        """
        folded, began = self._predictions[node.id], time.monotonic()
        told, rows = self._fidelity(node, limits, long_seconds)
        long = bool(long_seconds) and (proved or self.sampled or long_seconds > FAR_LONGER * limits.aim)
        while True:
            try:
                outcomes = await self._fit(node.id, told, rows, long)
            except InfrastructureError as error:
                record = RefitRecord(fault=f"it could not be run: {error}", seconds=long_seconds)
                self.done.setdefault(node.id, Refit(folded[self._cv.oof.stop :], record))
                return
            statuses = {outcome.status for outcome in outcomes.values()}
            left = long_seconds and long_seconds - (time.monotonic() - began)
            if "out_of_memory" not in statuses or rows < 4 * len(self._cv.plan.folds[-1].train) or left < 0:
                break
            told, rows = self._fidelity(node, limits, left)[0], rows // 2
        refit = self._checked(
            node.id, folded, outcomes, RefitRecord(seconds=long_seconds, long=long, sample=rows)
        )
        if refit.fault and (earlier := self.done.get(node.id)) and not earlier.fault:
            refit = replace(earlier, record=earlier.record.model_copy(update={"seconds": long_seconds}))
        self.done[node.id] = refit
        if not statuses & {"timeout", "out_of_memory"}:
            self._journal.add_refit(node.id, pack(refit.predictions), refit.record)
        self.done = {id: found for id, found in self.done.items() if id in self._predictions}

    def _fidelity(self, node: Node, limits: Limits, long_seconds: float) -> tuple[Limits, int]:
        """Choose a final fit's `seconds` and its most training rows, from what the node's folds took."""
        task, cv = self._dataset.task, self._cv
        trained = len(cv.plan.folds[-1].train)
        rows = min(task.rows, sizing.rows_in_memory(task, self._jobs.memory(self._journal.code(node.id))))
        if not long_seconds:
            longer = limits.allowing(limits.aim * max(1, rows / trained))
            return longer.model_copy(update={"seconds": max(longer.seconds, 3 * limits.seconds)}), rows
        fit = max(node.per_fold.fit, 0.1)
        predict = node.per_fold.predict * max(1, cv.unseen_ratio)
        seconds = max(limits.aim, 0.97 * long_seconds - 1.5 * max(fit - limits.aim, 0) - predict)
        if self.sampled:  # Half of the time is for more rows, and half for a larger model.
            each = self._prepare_seconds(node) / trained
            times = min((seconds / 2 / fit) ** (1 / sizing.GROWTH), 1 + seconds / 3 / (each * trained + 1e-9))
            rows = min(rows, max(trained, math.floor(trained * times)))
            seconds = max(limits.aim, 0.9 * seconds - sizing.staging_seconds(task, rows) - each * rows)
        return limits.allowing(seconds), rows

    def _prepare_seconds(self, node: Node) -> float:
        """Total what the node's features cost in the search, whichever node paid for them."""

        def features(id: int) -> set[str]:
            return set(feature_codes(self._journal.code(id)))

        own = features(node.id)
        payers = (one for one in self._journal.nodes() if own and one.times.prepare > 1)
        return sum(one.times.prepare for one in payers if own & features(one.id))

    async def _fit(self, node: int, limits: Limits, most_rows: int, long: bool) -> dict[str, FoldResult]:
        code, dataset, sealed = self._journal.code(node), self._dataset, self._cv.plan.sealed

        async def fit(name: str) -> FoldResult:
            labelled = np.ones(dataset.task.rows, bool)
            labelled[sealed] = name == WHOLE
            train = await asyncio.to_thread(fewer, dataset, np.flatnonzero(labelled), most_rows, 0)
            query = self._cv.unseen if name == PAST or not len(dataset.test) else dataset.test
            label = f"node {node}, {'long fit' if long else f'refit on {name}'}"
            return await self._jobs.run(code, Split(train, query), limits, -2 if long else -1, label, "refit")

        jobs = {name: asyncio.create_task(fit(name)) for name in self.executions(node, long)}
        try:
            return {name: await job for name, job in jobs.items()}
        finally:
            for job in jobs.values():
                job.cancel()

    def _checked(
        self, node: int, folded: Predictions, outcomes: dict[str, FoldResult], record: RefitRecord
    ) -> Refit:
        """Take the last of the fits that passes its check, and save its model."""
        dataset, sealed = self._dataset, self._cv.plan.sealed
        reference, used, fault = folded[self._cv.oof.stop :], None, ""
        for name, outcome in outcomes.items():
            if (own := outcome.predictions) is None:
                fault = f"it failed: {last_line(outcome.status, outcome.log)}"
            elif name == WHOLE and len(dataset.test):
                fault = (
                    "" if self._agrees(own, folded, reference, bool(record.seconds)) else agreement.DISAGREES
                )
                own = joined(dataset.task, [reference[: len(sealed)], own])
            elif name == WHOLE or record.long:
                behind = clearly_behind(dataset, sealed, own[: len(sealed)], reference[: len(sealed)], MARGIN)
                # A fit on the sealed rows says nothing of the error on others.
                fault, own = BEHIND if behind else "", own if name == PAST else reference
            if own is not None and not fault:
                reference, used = own, name
        models: tuple[str, ...] = ()
        if used and outcomes[used].model is not None:
            file = ("refit" if used == WHOLE else "unsealed") + (
                f"-{record.seconds:.0f}s" if record.long else ""
            )
            self._models.save(node, file, outcomes[used].model)
            models = (Models.path(node, file),)
        sample = record.sample if record.sample < dataset.task.rows - len(sealed) * (used == PAST) else 0
        found = {"fault": fault, "models": models, "unsealed": used == PAST, "sample": sample}
        return Refit(reference, record.model_copy(update=found))

    def _agrees(self, test: Predictions, folded: Predictions, reference: Predictions, longer: bool) -> bool:
        """A refit that has seen later rows, or that had `longer`, may make up all of the folds' error."""
        dataset, cv, sealed = self._dataset, self._cv, self._cv.plan.sealed
        if dataset.times is None:
            rows, validated = cv.held_out, folded[cv.oof]
        else:
            by_time = np.argsort(dataset.times[sealed], kind="stable")
            rows, validated = sealed[by_time], reference[by_time]
        task = dataset.task
        tolerance = agreement.tolerance(
            task, validated, perfect(task, dataset.y_true[rows]), self.forward or longer
        )
        return agreement.agrees(task, test, reference[len(sealed) :], tolerance)
