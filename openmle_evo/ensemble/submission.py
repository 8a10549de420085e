"""Keep best.py and submission.csv current, and end with an ensemble refitted on all labelled rows."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from openmle_evo import output_folder
from openmle_evo.ensemble import cautions, selection
from openmle_evo.ensemble.diagnostics import Diagnostics, diagnose
from openmle_evo.ensemble.refits import Refit, Refits
from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_evo.workers.pool import Pool
from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.system import atomic

REFIT_GAIN = 0.1
"""The share of its error that a refit is assumed to save. With time-ordered folds it may be all of it."""


def submit_constant(folder: Path, dataset: Dataset) -> None:
    """Write a constant prediction, so that there is a submission before any program works."""
    if len(dataset.test):
        guess = dataset.constant(Split(np.arange(dataset.task.rows), dataset.test))
        atomic.write(folder / output_folder.SUBMISSION, dataset.submission(guess))


@dataclass(frozen=True)
class _Blend:
    """A snapshot of an ensemble and its predictions, which a thread can score while the search goes on."""

    weights: dict[int, float]
    calibration: Calibration | None
    best: Node
    fold_predictions: Mapping[int, Predictions]
    refits: Mapping[int, Refit]


@dataclass(frozen=True)
class _Submission:
    result: Result
    diagnostics: Diagnostics
    content: bytes | None


class SubmissionBuilder:
    """Writes a run's submission: the incumbent's during the search, and an ensemble's at the end.

    Only this reads the sealed labels, and nothing that it learns flows back into the search. Without `limits`
    nothing is refitted. Slow work runs in a thread, since other runs share the event loop.
    """

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        population: Population,
        predictions: Mapping[int, Predictions],
        pool: Pool,
        limits: Limits | None,
    ) -> None:
        self._journal, self._cv, self._population = journal, cv, population
        self._predictions, self._pool, self._limits = predictions, pool, limits
        self._dataset = cv.dataset
        self._refits = Refits(journal, cv, predictions)
        self._following: asyncio.Task[None] | None = None
        self._publish_seconds = 0.0
        self._score_seconds = 0.0

    def keep_current(self) -> None:
        """Write best.py, and in the background submit the incumbent, unless the submission is better."""
        best = self._population.incumbent
        if best is None:
            return
        atomic.write(self._journal.folder / output_folder.BEST, self._journal.code(best.id).encode())
        if self._journal.result is None:
            blend = self._blend({best.id: 1.0})
            self._publish(blend, self._prepare(blend, 0, None))
        if self._following is None or self._following.done():
            self.stop()
            self._following = asyncio.create_task(self._follow())

    def stop(self) -> None:
        """Cancel the background work of `keep_current`, and raise any error that it met."""
        following, self._following = self._following, None
        if following and not following.cancel():
            following.result()

    def seconds_needed(self, workers: float) -> float:
        """Estimate how long `finish` would take now."""
        elite = self._population.elite()
        choosing = self._score_seconds * (len(elite) * selection.ROUNDS * 0.7 + selection.RESAMPLES)
        costs = [self._refits.seconds(node) for node in elite if self._refits.wanted(node.id)]
        refitting = 0.0
        if costs:
            members = min(len(costs), selection.MEMBERS)
            refitting = (
                max(1.2 * costs[0], sum(costs) / len(costs) * members / max(workers, 1))
                + self._staging_seconds
            )
        return choosing + refitting + 2 * self._publish_seconds

    async def finish(self, seconds: float) -> None:
        """Select an ensemble from the elite, refit its members on all labelled rows, and submit it.

        Members that cannot be refitted within `seconds` keep the predictions of their folds.
        """
        deadline = time.monotonic() + seconds
        self.stop()
        elite = self._population.elite()[: None if self._journal.settings.ensemble else 1]
        weights, calibration = await asyncio.to_thread(
            self._select, elite, self._journal.result, max(seconds / 3, 0.3)
        )
        heaviest = sorted(weights, key=weights.__getitem__, reverse=True)
        refits = [asyncio.create_task(self._refit(node)) for node in heaviest if self._refits.wanted(node)]
        try:
            early = await self._submit(self._blend(weights, calibration), max(seconds / 3, 0.5))
            if refits:
                left = deadline - time.monotonic() - self._publish_seconds
                ended, _ = await asyncio.wait(refits, timeout=None if math.isinf(left) else max(left, 0))
                await asyncio.gather(*ended)
                # Only forward in time does a refit change what the sealed rows get.
                interval = None if self._refits.forward else early.interval
                await self._submit(self._blend(weights, calibration), interval=interval)
        finally:
            for refit in refits:
                refit.cancel()
        if (result := self._journal.result) and not result.interval and (blend := self._rebuilt(result)):
            await self._submit(blend, max(deadline - time.monotonic() - self._publish_seconds, 0.3))

    async def grade(self) -> None:
        """Score the submission on the task's test answers, if it has any. Only once the search is over."""
        result = self._journal.result
        if result and self._dataset.answers and (blend := self._rebuilt(result)):
            test = self._unseen(blend)[len(self._cv.plan.sealed) :]
            if grade := await asyncio.to_thread(self._dataset.grade, test):
                graded = {"test_score": grade.score, "medal": grade.medal, "rank": grade.rank}
                self._journal.set(result=result.model_copy(update=graded))

    @property
    def _staging_seconds(self) -> float:
        """The time to write all labelled rows out for the refit, and to read them in."""
        task = self._dataset.task
        return task.rows * len(task.columns) * 2e-7

    async def _follow(self) -> None:
        """Submit each new incumbent that beats the submission.

        With time-ordered folds it is refitted first, as its folds have not seen the latest rows.
        """
        followed = None
        while (best := self._population.incumbent) and best is not followed:
            followed, result = best, self._journal.result
            assert result
            alone = result.members.keys() == {best.id}
            better = self._population.fitness(best) > self._dataset.task.fitness(result.score) and not alone
            stale = self._refits.forward and self._refits.wanted(best.id)
            if stale and (better or alone):
                await self._refit(best.id)
            if (better or (alone and stale)) and best.id in self._predictions:
                await self._submit(self._blend({best.id: 1.0}))

    async def _refit(self, node: int) -> None:
        if self._limits:
            await self._refits.run(node, self._pool, self._limits)

    def _select(
        self, elite: list[Node], present: Result | None, seconds: float
    ) -> tuple[dict[int, float], Calibration | None]:
        """Select and calibrate an ensemble. The present one stays unless the new one scores better."""
        dataset, rows = self._dataset, self._cv.held_out
        oof = {node.id: self._predictions[node.id][self._cv.oof] for node in elite}
        weights = selection.select(dataset, rows, oof, seconds)
        calibration = selection.calibration_for(dataset, rows, weights, oof)
        score = dataset.score(rows, selection.combine(dataset, weights, oof, calibration))
        at_hand = present and present.members.keys() <= self._predictions.keys()
        if present and at_hand and dataset.task.fitness(present.score - score) >= 0:
            return present.members, present.calibration
        return weights, calibration

    def _rebuilt(self, result: Result) -> _Blend | None:
        """Rebuild a result's blend. Format 1 kept neither refits nor former elite, and may give None."""
        whole = result.members.keys() <= self._predictions.keys() and {*result.refitted} <= {
            *self._refits.done
        }
        return self._blend(result.members, result.calibration) if whole else None

    def _blend(self, weights: dict[int, float], calibration: Calibration | None = None) -> _Blend:
        best = self._population.incumbent
        assert best
        return _Blend(weights, calibration, best, dict(self._predictions), dict(self._refits.done))

    def _unseen(self, blend: _Blend) -> Predictions:
        """Blend the predictions for the sealed rows and then the test rows."""
        members = {node: self._unseen_by(node, blend) for node in blend.weights}
        return selection.combine(self._dataset, blend.weights, members, blend.calibration)

    def _unseen_by(self, node: int, blend: _Blend) -> Predictions:
        refit = blend.refits.get(node)
        return refit.predictions if refit else blend.fold_predictions[node][self._cv.oof.stop :]

    async def _submit(
        self, blend: _Blend, seconds: float = 0, interval: tuple[float, float] | None = None
    ) -> Result:
        """Score a blend and publish it. `seconds` are for bootstrapping `interval`, unless that is given."""
        submission = await asyncio.to_thread(self._prepare, blend, seconds, interval)
        self._publish(blend, submission)
        return submission.result

    def _prepare(self, blend: _Blend, seconds: float, interval: tuple[float, float] | None) -> _Submission:
        """Compute a blend's scores, warnings and submission file. It writes nothing."""
        began = time.monotonic()
        dataset, cv, rows = self._dataset, self._cv, self._cv.plan.sealed
        oof = {node: blend.fold_predictions[node][cv.oof] for node in blend.weights}
        blended = selection.combine(dataset, blend.weights, oof, blend.calibration)
        sealed, test = np.split(self._unseen(blend), [len(rows)])
        content = dataset.submission(test) if len(test) else None
        scoring = time.monotonic()
        score = dataset.score(cv.held_out, blended)
        took = (time.monotonic() - scoring) * selection.sampled_share(dataset, cv.held_out)
        self._score_seconds = min(self._score_seconds or took, took)
        try:
            estimate = dataset.score(rows, sealed)
        except Unscorable:
            estimate = None
        diagnostics = diagnose(dataset.task, dataset.y_true[cv.held_out], blended)
        refits = {node: blend.refits.get(node) for node in blend.weights}
        warnings = (
            *cautions.of_best(cv, blend.best, self._unseen_by(blend.best.id, blend)[: len(rows)]),
            *cautions.of_refits(cv, refits),
        )
        self._publish_seconds = time.monotonic() - began
        result = Result(
            members=blend.weights,
            calibration=blend.calibration,
            score=score,
            estimate=estimate,
            interval=selection.interval(dataset, rows, sealed, seconds) if seconds else interval,
            refitted=tuple(node for node, refit in refits.items() if refit and not refit.fault and len(test)),
            warnings=warnings,
        )
        return _Submission(result, diagnostics, content)

    def _publish(self, blend: _Blend, submission: _Submission) -> None:
        """Write the submission and journal its result, unless the present one is better."""
        present = self._journal.result
        if present and not self._may_replace(present, blend, submission.result.score):
            return
        if submission.content:
            atomic.write(self._journal.folder / output_folder.SUBMISSION, submission.content)
        self._journal.set(result=submission.result, diagnostics=submission.diagnostics)

    def _may_replace(self, present: Result, blend: _Blend, score: float) -> bool:
        """Whether the blend is at least as good as the present submission.

        A blend that has had less of its refit than the present one must make that up out of fold.
        """
        had = sum(present.members[node] for node in present.refitted)
        # The present members' refits may be found faulty now, if format 1 took them unchecked.
        usable = {node for node, refit in blend.refits.items() if not refit.fault or node in present.refitted}
        has = sum(weight for node, weight in blend.weights.items() if node in usable)
        handicap = max(had - has, 0) * (1 if self._refits.forward else REFIT_GAIN)
        gain = self._dataset.task.fitness(score - present.score)
        if handicap < 1e-9:
            return gain >= -1e-9 * abs(score)
        return gain > handicap * selection.error(self._dataset, self._cv.held_out, present.score)
