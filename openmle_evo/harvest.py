"""Keep best.py and submission.csv current, and end with an ensemble refitted on all labelled rows."""

import asyncio
import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from openmle_evo import ensemble, folders, sizing
from openmle_evo.diagnostics import diagnose
from openmle_evo.journal import Journal
from openmle_evo.pool import Pool
from openmle_evo.population import Population
from openmle_evo.result import Result
from openmle_gym.calibration import Calibration
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError, Unscorable
from openmle_gym.predictions import Predictions
from openmle_gym.sandbox.base import Limits
from openmle_gym.splits import Split
from openmle_gym.trial import Trial


def submit_constant(folder: Path, dataset: Dataset) -> None:
    """Something to submit until a program works."""
    if len(dataset.test):
        guess = dataset.constant(Split(np.arange(dataset.task.rows), dataset.test))
        folders.replace(folder / folders.SUBMISSION, dataset.submission(guess))


class Harvest:
    """Only this reads the sealed labels, and nothing that it learns flows back into the search."""

    def __init__(
        self, journal: Journal, trial: Trial, population: Population, predictions: Mapping[int, Predictions]
    ) -> None:
        self._journal, self._trial, self._population, self._predictions = (
            journal,
            trial,
            population,
            predictions,
        )
        self._dataset = trial.dataset
        self._everything = Split(np.arange(trial.dataset.task.rows), trial.dataset.test)
        self._refits: dict[int, Predictions | None] = {}
        self._submitted: Predictions | None = None
        self._publishing = 0.0
        self._scoring = 0.0

    def keep_current(self) -> None:
        """Publish the incumbent. Its predictions become the submission unless the last ensemble is better."""
        best, result = self._population.incumbent, self._journal.result
        if best is None:
            return
        folders.replace(self._journal.folder / folders.BEST, self._journal.code(best.id).encode())
        if result is None or self._population.fitness(best) > self._dataset.task.fitness(result.score):
            self._publish({best.id: 1.0})

    def seconds_needed(self, workers: float) -> float:
        """About how long `finish` would take now."""
        elite = self._population.elite()
        choosing = self._scoring * (len(elite) * ensemble.ROUNDS * 0.7 + ensemble.RESAMPLES)
        folds = self._trial.plan.folds
        times = len(self._everything.train) / len(folds[0].train)
        costs = [
            sizing.refit_seconds(node, len(folds), times) for node in elite if node.id not in self._refits
        ]
        refitting = 0.0
        if costs and len(self._dataset.test):
            members = min(len(costs), ensemble.MEMBERS)
            refitting = (
                max(1.2 * costs[0], sum(costs) / len(costs) * members / max(workers, 1)) + self._staging
            )
        return choosing + refitting + 2 * self._publishing

    async def finish(self, pool: Pool | None, limits: Limits | None, seconds: float) -> None:
        """Members that cannot be refitted within `seconds` keep their bagged predictions."""
        deadline = time.monotonic() + seconds
        settings = self._journal.settings
        elite = self._population.elite()[: None if settings.ensemble else 1]
        oof = {node.id: self._predictions[node.id][self._trial.oof] for node in elite}
        weights = ensemble.select(self._dataset, self._trial.held_out, oof, max(seconds / 3, 0.3))
        calibration = ensemble.calibration_for(self._dataset, self._trial.held_out, weights, oof)
        self._publish(weights, calibration)
        heaviest = sorted(weights, key=weights.__getitem__, reverse=True)
        refits = []
        if pool and limits and settings.refit and len(self._dataset.test):
            longer = limits.model_copy(update={"seconds": 3 * limits.seconds})
            refits = [
                asyncio.create_task(self._refit(pool, longer, n)) for n in heaviest if n not in self._refits
            ]
        try:
            sealed = ensemble.combine(self._dataset, weights, self._part(self._trial.sealed), calibration)
            rows = self._trial.plan.sealed
            spread = await asyncio.to_thread(
                ensemble.interval, self._dataset, rows, sealed, max(seconds / 3, 0.5)
            )
            if refits:
                left = deadline - time.monotonic() - self._publishing
                await asyncio.wait(refits, timeout=None if math.isinf(left) else max(left, 0))
        finally:
            for refit in refits:
                refit.cancel()
        self._publish(weights, calibration, spread)

    def grade(self) -> None:
        """Score the submission on the task's test answers, if it has any. Only once the search is over."""
        result = self._journal.result
        if result and self._submitted is not None and (grade := self._dataset.grade(self._submitted)):
            graded = {"test_score": grade.score, "medal": grade.medal, "rank": grade.rank}
            self._journal.set(result=result.model_copy(update=graded))

    @property
    def _staging(self) -> float:
        """Writing all labelled rows out for the refit, and reading them in."""
        task = self._dataset.task
        return task.rows * len(task.columns) * 2e-7

    async def _refit(self, pool: Pool, limits: Limits, node: int) -> None:
        with contextlib.suppress(InfrastructureError):
            code = self._journal.code(node)
            outcome = await pool.run(code, self._dataset, self._everything, limits, -1, f"node {node}, refit")
            self._refits[node] = outcome.predictions

    def _publish(
        self,
        weights: dict[int, float],
        calibration: Calibration | None = None,
        spread: tuple[float, float] | None = None,
    ) -> None:
        began = time.monotonic()
        dataset, trial = self._dataset, self._trial
        blended = ensemble.combine(dataset, weights, self._predictions, calibration)
        refits = {node: found for node in weights if (found := self._refits.get(node)) is not None}
        if len(dataset.test):
            self._submitted = ensemble.combine(dataset, weights, self._part(trial.test) | refits, calibration)
            folders.replace(self._journal.folder / folders.SUBMISSION, dataset.submission(self._submitted))
        scoring = time.monotonic()
        score = dataset.score(trial.held_out, blended[trial.oof])
        took = (time.monotonic() - scoring) * min(1, ensemble.MOST_ROWS / len(trial.held_out))
        self._scoring = min(self._scoring or took, took)
        try:
            estimate = dataset.score(trial.plan.sealed, blended[trial.sealed])
        except Unscorable:
            estimate = None
        result = Result(
            members=weights,
            calibration=calibration,
            score=score,
            estimate=estimate,
            interval=spread,
            refitted=tuple(refits),
        )
        diagnostics = diagnose(dataset.task, dataset.truth[trial.held_out], blended[trial.oof])
        self._journal.set(result=result, diagnostics=diagnostics)
        self._publishing = time.monotonic() - began

    def _part(self, part: slice) -> dict[int, Predictions]:
        return {node: found[part] for node, found in self._predictions.items()}
