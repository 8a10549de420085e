"""Cross-validate a candidate fold by fold, and stop early if it fails or is clearly behind."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from openmle_evo import sizing
from openmle_evo.population import Population
from openmle_evo.records.node import NodeStatus
from openmle_evo.search.static_checks import StaticCheck
from openmle_evo.settings.policy import Policy
from openmle_evo.workers.pool import Pool
from openmle_gym.errors import Unscorable
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.splits import subsample

SAMPLE_ROWS = 500
"""On a slow task, a program that may have typos is first tried on this many training rows."""
SAMPLE_SECONDS = 60.0
CHECKED_FOLDS = 2
"""The folds that run one at a time, each followed by a check for early stopping. The rest run together."""
JACKKNIFE_BLOCKS = 8


@dataclass(frozen=True)
class CandidateResult:
    """What came of a candidate. Only one that ran on every fold has a score and predictions."""

    status: NodeStatus
    log: str = ""
    score: float | None = None
    predictions: Predictions | None = None


@dataclass
class Candidate:
    """A program that is to be scored. `seconds` grows with each execution, so it is right after a cancel."""

    id: int
    code: str
    syntax: StaticCheck
    may_have_typos: bool
    seconds: float = 0.0


class FoldRunner:
    """Runs candidates on the pool. `predictions` are the elite's, against which a candidate is compared."""

    def __init__(
        self,
        pool: Pool,
        cv: CrossValidation,
        limits: Limits,
        population: Population,
        predictions: Mapping[int, Predictions],
        policy: Policy,
    ) -> None:
        self._pool, self._cv, self._limits = pool, cv, limits
        self._population, self._predictions, self._policy = population, predictions, policy
        self._dataset = dataset = cv.dataset
        self._sample = None
        fold = cv.plan.folds[0]
        if sizing.typical_seconds(dataset.task) > sizing.HEAVY and len(fold.train) > SAMPLE_ROWS:
            size = max(SAMPLE_ROWS, 5 * len(dataset.task.classes))
            self._sample = Split(subsample(dataset, fold.train, size, 0), fold.query[: SAMPLE_ROWS // 5])

    async def run(self, candidate: Candidate) -> CandidateResult:
        if self._sample and candidate.may_have_typos:
            short = self._limits.model_copy(update={"seconds": min(SAMPLE_SECONDS, self._limits.seconds)})
            result = await self._execute(candidate, self._sample, short)
            if result.status not in ("ok", "timeout"):
                preface = (
                    f"[A first try on only {len(self._sample.train)} training rows, which must work too]"
                )
                return CandidateResult(result.status, f"{preface}\n{result.log}")

        results: list[FoldResult] = []
        splits = self._cv.splits
        while len(results) < len(splits) and all(result.status == "ok" for result in results):
            if self._policy.early_stop and results and (rival := self._beaten_by(candidate, results)):
                note = f"[Stopped after {len(results)} of {len(splits)} folds: clearly behind node {rival}]"
                return CandidateResult("stopped", f"{results[0].log}\n{note}".lstrip())
            done = len(results)
            results += await self._execute_all(
                candidate, splits[done : done + 1 if done < CHECKED_FOLDS else None]
            )
        judged = self._cv.result(results)
        return CandidateResult(judged.status, judged.log, judged.score, judged.predictions)

    async def _execute(self, candidate: Candidate, split: Split, limits: Limits) -> FoldResult:
        folds = (f"fold {n}" for n, fold in enumerate(self._cv.splits, 1) if fold is split)
        name = f"node {candidate.id} ({candidate.syntax.family}), {next(folds, 'a first try')}"
        result = await self._pool.run(candidate.code, self._dataset, split, limits, candidate.id, name)
        candidate.seconds += result.seconds
        return result

    async def _execute_all(self, candidate: Candidate, splits: list[Split]) -> list[FoldResult]:
        """Run these folds in parallel, and return their results up to the first that fails."""
        tasks = [asyncio.create_task(self._execute(candidate, split, self._limits)) for split in splits]
        results = []
        try:
            for task in tasks:
                results.append(await task)
                if results[-1].status != "ok":
                    break
        finally:
            for task in tasks:
                task.cancel()
        return results

    def _beaten_by(self, candidate: Candidate, results: list[FoldResult]) -> int | None:
        """Find the node that the candidate is clearly behind, on the rows that it has predicted so far.

        Clearly means by `stop_margin` jackknife standard errors. The rival is the best of its own family,
        because the ensemble gains from a weaker family's best. The first of a family stops only if it lacks
        half of the incumbent's skill.
        """
        family_best = self._population.family_bests.get(candidate.syntax.family)
        rival = (
            family_best if family_best and family_best.id in self._predictions else self._population.incumbent
        )
        if rival is None:
            return None
        own = self._cv.out_of_fold(results)
        rows, other = self._cv.held_out[: len(own)], self._predictions[rival.id][: len(own)]
        dataset, block = self._dataset, np.arange(len(own)) % JACKKNIFE_BLOCKS

        def scores(kept: np.ndarray) -> list[float]:
            return [dataset.score(rows[kept], predictions[kept]) for predictions in (own, other)]

        def lag(pair: list[float]) -> float:
            return dataset.task.fitness(pair[1]) - dataset.task.fitness(pair[0])

        try:
            whole = scores(block >= 0)
            if lag(whole) <= 0:
                return None
            if rival is not family_best and dataset.skill(rows, whole[0]) > dataset.skill(rows, whole[1]) / 2:
                return None
            jackknife = [lag(scores(block != left_out)) for left_out in range(JACKKNIFE_BLOCKS)]
        except Unscorable:
            return None
        error = np.std(jackknife) * np.sqrt(JACKKNIFE_BLOCKS - 1)
        return rival.id if lag(whole) > self._policy.stop_margin * error else None
