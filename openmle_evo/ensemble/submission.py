"""Keep best.py and submission.csv current, and end with an ensemble refitted on all labelled rows."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from openmle_evo import output_folder
from openmle_evo.ensemble import cautions, selection
from openmle_evo.ensemble.best_py import with_header
from openmle_evo.ensemble.blend import Blend
from openmle_evo.ensemble.diagnostics import Diagnostics, diagnose
from openmle_evo.ensemble.final_fits import LONG_SHARE, FinalFits
from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_evo.workers.waiting import within
from openmle_gym.dataset import Dataset
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.staging import text_columns
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.predictions.labels import undecided
from openmle_gym.rows import Split
from openmle_gym.staged.source import parse
from openmle_gym.staged.standalone import standalone
from openmle_gym.system import atomic

FINISH_SHARE = 0.3
"""The largest share of the time that is kept back for the ensemble and ordinary refits."""


def submit_constant(folder: Path, dataset: Dataset) -> None:
    """Write a constant prediction, so that there is a submission before any program works."""
    if len(dataset.test):
        guess = dataset.constant(Split(np.arange(dataset.task.rows), dataset.test))
        atomic.write(folder / output_folder.SUBMISSION, dataset.submission(guess))


@dataclass(frozen=True)
class _Submission:
    result: Result
    diagnostics: Diagnostics
    content: bytes | None
    out_of_fold: Predictions


class SubmissionBuilder:
    """Writes a run's submission: the incumbent's during the search, and an ensemble's at the end.

    Only this and `fits` read the sealed labels, and nothing that they learn flows back into the search. Slow
    work runs in a thread, since other runs share the event loop.
    """

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        population: Population,
        predictions: Mapping[int, Predictions],
        fits: FinalFits,
    ) -> None:
        self._journal, self._cv, self._population = journal, cv, population
        self._predictions, self._dataset = predictions, cv.dataset
        self.fits, self._refits = fits, fits.refits
        self._following: asyncio.Task[None] | None = None
        self._publish_seconds = 0.0
        self._score_seconds = 0.0
        self._published = self._rebuilt(result) if (result := journal.result) else None
        """The blend behind the submission. A promotion or a refit may since have changed its members."""

    def is_current(self) -> bool:
        """Whether the background work of `keep_current` is done."""
        return self._following is None or self._following.done()

    def keep_current(self) -> None:
        """Write best.py, and in the background submit the incumbent, unless the submission is better."""
        best = self._population.incumbent
        if best is None:
            return
        code = self._journal.code(best.id)
        if (seconds := self._journal.fit_seconds) and parse(code):
            task, texts = self._dataset.task, text_columns(self._dataset)
            rule = self._blend({best.id: 1.0}).rule if best.id in self._predictions else None
            code = with_header(standalone(code, task, texts, seconds, rule), best, task)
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
        if long := self.fits.long_seconds(LONG_SHARE * seconds):
            return long
        elite = self._population.elite()
        choosing = self._score_seconds * (len(elite) * selection.ROUNDS * 0.7 + selection.RESAMPLES)
        needed = choosing + self.fits.ordinary_seconds(elite) + 2 * self._publish_seconds
        return min(needed, FINISH_SHARE * budget, seconds / 2)

    async def finish(self, seconds: float) -> None:
        """Promote the finalists, select an ensemble, give its members their final fits, and submit it.

        Members that cannot be refitted within `seconds` keep the predictions of their folds.
        """
        deadline = time.monotonic() + seconds
        self.stop()
        weights, calibration = await self._members(await self.fits.candidates(seconds), deadline)
        refits = self.fits.start(weights, deadline - time.monotonic() - 2 * self._publish_seconds)
        try:
            early = await self._submit(self._blend(weights, calibration), max(min(seconds / 3, 20), 0.5))
            if refits:
                await within(deadline - time.monotonic() - self._publish_seconds, refits)
                final = self._blend(weights, calibration)
                # Only these change what the sealed rows get.
                changed = self._refits.forward or final.long_fits
                await self._submit(final, interval=None if changed else early.interval)
        finally:
            for refit in refits:
                refit.cancel()
        if (result := self._journal.result) and not result.interval and (blend := self._rebuilt(result)):
            await self._submit(blend, max(deadline - time.monotonic() - self._publish_seconds, 0.3))

    async def grade(self) -> None:
        """Score the submission on the task's test answers, if it has any. Only once the search is over."""
        result = self._journal.result
        if result and self._dataset.answers and (blend := self._published):
            test = blend.unseen()[len(self._cv.plan.sealed) :]
            if grade := await asyncio.to_thread(self._dataset.grade, test):
                graded = {"test_score": grade.score, "medal": grade.medal, "rank": grade.rank}
                self._journal.set(result=result.model_copy(update=graded))

    async def _members(
        self, elite: list[Node], deadline: float
    ) -> tuple[dict[int, float], Calibration | None]:
        """Select an ensemble of nodes that can predict the sealed and test rows by the deadline."""
        while True:
            seconds = max(min((deadline - time.monotonic()) / 3, 60), 0.3)
            weights, calibration = await asyncio.to_thread(self._select, elite, self._journal.result, seconds)
            in_time = await self.fits.complete(
                [*weights], deadline - time.monotonic() - self._publish_seconds
            )
            if all(map(self.fits.is_complete, weights)):
                return weights, calibration
            elite = [n for n in elite if self.fits.is_complete(n.id) or (in_time and n.id not in weights)]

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
                await self.fits.refit(best)
            if (better or (alone and stale)) and best.id in self._predictions:
                await self._submit(self._blend({best.id: 1.0}))

    def _select(
        self, elite: list[Node], present: Result | None, seconds: float
    ) -> tuple[dict[int, float], Calibration | None]:
        """Select and calibrate an ensemble. The present one stays unless the new one scores better."""
        dataset, rows = self._dataset, self._cv.held_out
        oof = {node.id: self._predictions[node.id][self._cv.oof] for node in elite}
        weights = selection.select(dataset, rows, oof, seconds)
        calibration = selection.calibration_for(dataset, rows, weights, oof)
        blended = selection.combine(dataset, weights, oof, calibration)
        at_hand = present and present.members.keys() <= self._predictions.keys()
        if present and at_hand and self._gain(present, weights, blended, dataset.score(rows, blended)) <= 0:
            return present.members, present.calibration
        return weights, calibration

    def _gain(
        self, present: Result, weights: Mapping[int, float], blended: Predictions, score: float
    ) -> float:
        """Say how far a blend with these out-of-fold predictions and this score is ahead of the submission.

        The incumbent won by its score, luck included. So ensembles are compared by a smooth loss if possible.
        """
        dataset, smooth = self._dataset, None
        if self._published and undecided(dataset.task, blended) and len(weights) + len(present.members) > 2:
            smooth = selection.smooth_gain(dataset, self._cv.held_out, blended, self._published.out_of_fold())
        return dataset.task.fitness(score - present.score) if smooth is None else smooth

    def _rebuilt(self, result: Result) -> Blend | None:
        """Rebuild a result's blend. Format 1 kept neither refits nor former elite, and may give None."""
        whole = result.members.keys() <= self._predictions.keys() and {*result.refitted} <= {
            *self._refits.done
        }
        return self._blend(result.members, result.calibration) if whole else None

    def _blend(self, weights: dict[int, float], calibration: Calibration | None = None) -> Blend:
        best = self._population.incumbent
        assert best
        models = {node: self.fits.models(node) for node in weights if self._refits.is_staged(node)}
        return Blend(
            self._cv, weights, calibration, best, dict(self._predictions), dict(self._refits.done), models
        )

    async def _submit(
        self, blend: Blend, seconds: float = 0, interval: tuple[float, float] | None = None
    ) -> Result:
        """Score a blend and publish it. `seconds` are for bootstrapping `interval`, unless that is given."""
        submission = await asyncio.to_thread(self._prepare, blend, seconds, interval)
        self._publish(blend, submission)
        return submission.result

    def _prepare(self, blend: Blend, seconds: float, interval: tuple[float, float] | None) -> _Submission:
        """Compute a blend's scores, warnings and submission file. It writes nothing."""
        began = time.monotonic()
        dataset, cv, rows = self._dataset, self._cv, self._cv.plan.sealed
        out_of_fold = blend.out_of_fold()
        blended = dataset.decided(cv.held_out, out_of_fold)
        sealed, test = np.split(blend.unseen(), [len(rows)])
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
            *cautions.of_best(cv, blend.best, blend.sealed_by(blend.best.id)),
            *cautions.of_refits(cv, refits),
        )
        self._publish_seconds = time.monotonic() - began
        used = {node: refit.record for node, refit in refits.items() if refit and not refit.fault}
        result = Result(
            members=blend.weights,
            calibration=blend.calibration,
            rule=blend.rule,
            member_rules={node: rule for node in blend.weights if (rule := blend.rule_of(node))},
            score=score,
            estimate=estimate,
            interval=selection.interval(dataset, rows, sealed, seconds) if seconds else interval,
            refitted=tuple(used) if len(test) else (),
            unsealed=tuple(node for node, record in used.items() if record.unsealed),
            samples={node: record.sample for node, record in used.items() if record.sample},
            models=blend.models,
            long_fits=blend.long_fits,
            warnings=warnings,
        )
        return _Submission(result, diagnostics, content, out_of_fold)

    def _publish(self, blend: Blend, submission: _Submission) -> None:
        """Write the submission and journal its result, unless the present one is better."""
        if present := self._journal.result:
            gain = self._gain(present, blend.weights, submission.out_of_fold, submission.result.score)
            if not blend.may_replace(present, gain):
                return
        if submission.content:
            atomic.write(self._journal.folder / output_folder.SUBMISSION, submission.content)
        self._journal.set(result=submission.result, diagnostics=submission.diagnostics)
        self._published = blend
