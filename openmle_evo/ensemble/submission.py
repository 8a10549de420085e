"""Keep best.py and submission.csv current, and end with an ensemble refitted on all labelled rows."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from openmle_evo import output_folder, sizing
from openmle_evo.ensemble import cautions, selection
from openmle_evo.ensemble.diagnostics import Diagnostics, diagnose
from openmle_evo.ensemble.fold_models import FoldModels
from openmle_evo.ensemble.promotion import Promotions
from openmle_evo.ensemble.refits import Refit, Refits
from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_evo.storage.models import Models
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.pool import PoolError
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError, Unscorable
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.evaluation.staging import text_columns
from openmle_gym.predictions.arrays import Predictions, pack
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits, last_line
from openmle_gym.staged.standalone import standalone
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger

REFIT_GAIN = 0.1
"""The share of its error that a refit is assumed to save. With time-ordered folds it may be all of it."""
LONG_FIT_GAIN = 0.2
"""The further share that a long fit is assumed to save."""
FINISH_SHARE = 0.3
"""The largest share of the time that is kept back for the ensemble and ordinary refits."""
LONG_SHARE, LONGEST = 0.72, 40
"""For promotion and long fits: that share of the time is kept back, but at most so many times `seconds`."""
PROMOTION_SHARE, GRACE_SHARE = 0.14, 0.35
"""The parts of that time which promotion gets, and which the last paid moves may take."""
STALLED = 8
"""Until this many nodes in a row bring no gain, a model's search is taken to be worth its time."""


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
    models: Mapping[int, tuple[str, ...]]


@dataclass(frozen=True)
class _Submission:
    result: Result
    diagnostics: Diagnostics
    content: bytes | None


def _long_fits(blend: _Blend) -> dict[int, float]:
    records = {node: blend.refits[node].record for node in blend.weights if node in blend.refits}
    return {
        node: round(record.seconds) for node, record in records.items() if record.long and not record.fault
    }


class SubmissionBuilder:
    """Writes a run's submission: the incumbent's during the search, and an ensemble's at the end.

    Only this reads the sealed labels, and nothing that it learns flows back into the search. Without `limits`
    no program is run. Slow work runs in a thread, since other runs share the event loop.
    """

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        population: Population,
        predictions: dict[int, Predictions],
        jobs: Jobs,
        models: Models,
        limits: Limits | None,
    ) -> None:
        self._journal, self._cv, self._population = journal, cv, population
        self._predictions, self._jobs, self._limits = predictions, jobs, limits
        self._dataset = cv.dataset
        self._fold_models = FoldModels(jobs, cv, models)
        self._promotions = Promotions(journal, cv, predictions, jobs, self._fold_models)
        self.promoted = self._promotions.done
        self._refits = Refits(journal, cv, predictions, jobs, models)
        usual = sizing.fit_seconds(journal.settings.wall, jobs.workers)
        self._longest = LONGEST * max(usual, limits.aim if limits else 0)
        self._unusable: set[int] = set()
        """Nodes that failed on the sealed or test rows."""
        self._following: asyncio.Task[None] | None = None
        self._publish_seconds = 0.0
        self._score_seconds = 0.0
        self.hurried = False
        """Whether to do without promotion and long fits."""

    def is_current(self) -> bool:
        """Whether the background work of `keep_current` is done."""
        return self._following is None or self._following.done()

    def keep_current(self) -> None:
        """Write best.py, and in the background submit the incumbent, unless the submission is better."""
        best = self._population.incumbent
        if best is None:
            return
        code = self._journal.code(best.id)
        if seconds := self._journal.fit_seconds:
            code = standalone(code, text_columns(self._dataset), seconds, bool(self._dataset.task.array))
        atomic.write(self._journal.folder / output_folder.BEST, code.encode())
        if self._journal.result is None:
            blend = self._blend({best.id: 1.0})
            self._publish(blend, self._prepare(blend, 0, None))
        if self.is_current():
            self.stop()
            self._following = asyncio.create_task(self._follow())

    def stop(self) -> None:
        """Cancel the background work of `keep_current`, and raise any error that it met."""
        following, self._following = self._following, None
        if following and not following.cancel():
            following.result()

    def reserve(self, seconds: float, budget: float) -> float:
        """Choose how much to keep for `finish` of the `seconds` that were left when searching began."""
        if long := self._time_for_long_fits(LONG_SHARE * seconds):
            return long
        elite, refits, cv = self._population.elite(), self._refits, self._cv
        choosing = self._score_seconds * (len(elite) * selection.ROUNDS * 0.7 + selection.RESAMPLES)
        unseen = len(cv.unseen) / len(cv.held_out)
        costs = [
            refits.seconds(node) * refits.wanted(node.id)
            + (node.times.predict + node.times.prepare) * unseen * (not self._is_complete(node.id))
            for node in elite
        ]
        running = 0.0
        if any(costs):
            members = min(len(costs), selection.MEMBERS)
            running = max(1.2 * costs[0], sum(costs) / len(costs) * members / self._jobs.workers)
            running += sizing.staging_seconds(self._dataset.task, self._dataset.task.rows)
        most = min(FINISH_SHARE * budget, seconds / 2)
        return min(most, choosing + running + 2 * self._publish_seconds)

    def grace(self, seconds: float) -> float:
        """Choose how much of what `reserve` keeps back may go to moves that are paid for already."""
        return GRACE_SHARE * self._time_for_long_fits(LONG_SHARE * seconds)

    async def finish(self, seconds: float) -> None:
        """Promote the finalists, select an ensemble, give its members their final fits, and submit it.

        Members that cannot be refitted within `seconds` keep the predictions of their folds.
        """
        deadline = time.monotonic() + seconds
        self.stop()
        elite = [node for node in self._population.elite() if node.id not in self._unusable]
        elite = elite[: None if self._journal.settings.ensemble else 1]
        if self._limits and (long := self._time_for_long_fits(seconds)):
            finalists = self._promotions.finalists(elite)
            rivalled = bool(self._journal.settings.language_models) and self._population.since_gain < STALLED
            finalists = await self._promotions.run(finalists, self._limits, PROMOTION_SHARE * long, rivalled)
            elite = [node for node in elite if node in finalists or not node.scalable]
        weights, calibration = await self._members(elite, deadline)
        refits = self._start_refits(weights, deadline - time.monotonic() - 2 * self._publish_seconds)
        try:
            early = await self._submit(self._blend(weights, calibration), max(min(seconds / 3, 20), 0.5))
            if refits:
                left = deadline - time.monotonic() - self._publish_seconds
                ended, _ = await asyncio.wait(refits, timeout=None if math.isinf(left) else max(left, 0))
                await asyncio.gather(*ended)
                final = self._blend(weights, calibration)
                # Only these change what the sealed rows get.
                changed = self._refits.forward or _long_fits(final)
                await self._submit(final, interval=None if changed else early.interval)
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

    def worthwhile(self, most: float) -> float:
        """Give what promotion and long fits can use of `most`: none if it is endless or too short."""
        if self._limits is None or not 2 * self._limits.aim < most < math.inf:
            return 0
        return min(most, self._longest)

    def _time_for_long_fits(self, most: float) -> float:
        """Give the seconds for promotion and long fits: none, unless the incumbent may gain by them."""
        best = self._population.incumbent
        if best is None or not self._may_gain(best):
            return 0
        seconds = self.worthwhile(most)
        return seconds if seconds and self._refits.wanted(best.id, seconds / 2) else 0

    def _may_gain(self, node: Node) -> bool:
        if self.hurried or self._population.solved:
            return False
        return self._refits.sampled or self._promotions.scales(node, self._population.nodes)

    def _is_complete(self, node: int) -> bool:
        return self._fold_models.is_complete(self._predictions[node])

    async def _members(
        self, elite: list[Node], deadline: float
    ) -> tuple[dict[int, float], Calibration | None]:
        """Select an ensemble of nodes that can predict the sealed and test rows by the deadline."""
        while True:
            seconds = max(min((deadline - time.monotonic()) / 3, 60), 0.3)
            weights, calibration = await asyncio.to_thread(self._select, elite, self._journal.result, seconds)
            tasks = [
                asyncio.create_task(self._complete(node)) for node in weights if not self._is_complete(node)
            ]
            if not tasks:
                return weights, calibration
            try:
                left = deadline - time.monotonic() - self._publish_seconds
                ended, late = await asyncio.wait(tasks, timeout=None if math.isinf(left) else max(left, 0))
                await asyncio.gather(*ended)
            finally:
                for task in tasks:
                    task.cancel()
            if all(map(self._is_complete, weights)):
                return weights, calibration
            elite = [n for n in elite if self._is_complete(n.id) or not (late or n.id in weights)]

    async def _complete(self, node: int) -> None:
        if self._limits is None:
            return
        try:
            result = await self._fold_models.complete(
                node, self._journal.code(node), self._predictions[node], self._limits
            )
        except PoolError:
            raise
        except InfrastructureError as error:
            result = FoldResult("error", str(error))
        if result.predictions is None:
            self._unusable.add(node)
            logger.info(f"Node {node} is left out of the ensemble: {last_line(result.status, result.log)}")
        else:
            self._predictions[node] = result.predictions
            self._journal.set_predictions(node, pack(result.predictions))

    def _start_refits(self, weights: Mapping[int, float], seconds: float) -> list[asyncio.Task[None]]:
        """Start the members' final fits, heaviest first."""
        if self._limits is None:
            return []
        programs = {
            node: self._journal.code(node) for node in sorted(weights, key=lambda node: -weights[node])
        }
        return [
            task
            for ids, lanes in self._jobs.by_kind(programs)
            for task in self._refit_on(lanes, [self._population.nodes[node] for node in ids], seconds)
        ]

    def _refit_on(self, lanes: int, members: list[Node], seconds: float) -> list[asyncio.Task[None]]:
        """Start fits that have the same workers. Members that may gain share what the others leave."""
        refits = self._refits
        each, long = 0.0, [node for node in members if self._may_gain(node)]
        if self._limits and long and not math.isinf(seconds):
            others = sum(
                refits.seconds(node) for node in members if node not in long and refits.wanted(node.id)
            )
            count = sum(len(refits.executions(node.id, long=True)) for node in long)
            each = (seconds - (others / lanes if count >= lanes else 0)) / math.ceil(count / lanes)
            each = min(each, self._longest) if each > 2 * self._limits.aim else 0
        offers = [(node, each if node in long else 0) for node in members]
        offers = [(node, offer) for node, offer in offers if refits.wanted(node.id, offer)]
        if offered := [str(node.id) for node, offer in offers if offer]:
            logger.info(f"A long fit of node {', '.join(offered)}, for about {each:.0f} s.")
        return [asyncio.create_task(self._refit(node, offer)) for node, offer in offers]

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
                await self._refit(best)
            if (better or (alone and stale)) and best.id in self._predictions:
                await self._submit(self._blend({best.id: 1.0}))

    async def _refit(self, node: Node, long_seconds: float = 0) -> None:
        if self._limits:
            await self._refits.run(
                node,
                self._limits if long_seconds else self._promotions.limits(node.id, self._limits),
                long_seconds,
            )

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
        refits = dict(self._refits.done)
        models = {
            node: (node in refits and refits[node].record.models)
            or self._fold_models.paths(node, self._promotions.kept(node))
            for node in weights
            if self._refits.is_staged(node)
        }
        blend = _Blend(weights, calibration, best, dict(self._predictions), refits, models)
        # A calibration corrects the faults of the fits that it was made for.
        return replace(blend, calibration=None) if _long_fits(blend) else blend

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
            models=dict(blend.models),
            long_fits=_long_fits(blend),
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
        long_lost = sum(present.members[node] for node in present.long_fits) - sum(
            blend.weights[node] for node in _long_fits(blend)
        )
        handicap += max(long_lost, 0) * LONG_FIT_GAIN
        gain = self._dataset.task.fitness(score - present.score)
        if _long_fits(blend).keys() > present.long_fits.keys() and blend.weights == present.members:
            return True  # Its out-of-fold score differs only by the calibration that it has dropped.
        if handicap < 1e-9:
            return gain >= -1e-9 * abs(score)
        return gain > handicap * selection.error(self._dataset, self._cv.held_out, present.score)
