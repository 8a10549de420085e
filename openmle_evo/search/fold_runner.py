"""Run a candidate fold by fold, and spend no more on it than it deserves."""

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
from openmle_gym.evaluation.evaluator import FoldResult
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.splits import subsample

SAMPLE_ROWS = 500
SAMPLE_SECONDS = 60.0
CHECKED_FOLDS = 2
BLOCKS = 8


@dataclass(frozen=True)
class CandidateResult:
    status: NodeStatus
    log: str = ""
    score: float | None = None
    predictions: Predictions | None = None


@dataclass
class Candidate:
    """A candidate. `seconds` grows as its executions end, so it is right even if the race is cancelled."""

    id: int
    code: str
    syntax: StaticCheck
    may_have_typos: bool
    seconds: float = 0.0


class FoldRunner:
    def __init__(
        self,
        pool: Pool,
        trial: CrossValidation,
        limits: Limits,
        population: Population,
        predictions: Mapping[int, Predictions],
        policy: Policy,
    ) -> None:
        self._pool, self._trial, self._limits = pool, trial, limits
        self._population, self._predictions, self._policy = population, predictions, policy
        self._dataset = dataset = trial.dataset
        self._sample = None
        fold = trial.plan.folds[0]
        if sizing.typical_seconds(dataset.task) > sizing.HEAVY and len(fold.train) > SAMPLE_ROWS:
            size = max(SAMPLE_ROWS, 5 * len(dataset.task.classes))
            self._sample = Split(subsample(dataset, fold.train, size, 0), fold.query[: SAMPLE_ROWS // 5])

    async def run(self, entry: Candidate) -> CandidateResult:
        if self._sample and entry.may_have_typos:
            brief = self._limits.model_copy(update={"seconds": min(SAMPLE_SECONDS, self._limits.seconds)})
            outcome = await self._execute(entry, self._sample, brief)
            if outcome.status not in ("ok", "timeout"):
                preface = (
                    f"[A first try on only {len(self._sample.train)} training rows, which must work too]"
                )
                return CandidateResult(outcome.status, f"{preface}\n{outcome.log}")

        outcomes: list[FoldResult] = []
        splits = self._trial.splits
        while len(outcomes) < len(splits) and all(outcome.status == "ok" for outcome in outcomes):
            if self._policy.early_stop and outcomes and (rival := self._beaten_by(entry, outcomes)):
                verdict = (
                    f"[Stopped after {len(outcomes)} of {len(splits)} folds: clearly behind node {rival}]"
                )
                return CandidateResult("stopped", f"{outcomes[0].log}\n{verdict}".lstrip())
            done = len(outcomes)
            outcomes += await self._together(entry, splits[done : done + 1 if done < CHECKED_FOLDS else None])
        judged = self._trial.verdict(outcomes)
        return CandidateResult(judged.status, judged.log, judged.score, judged.predictions)

    async def _execute(self, entry: Candidate, split: Split, limits: Limits) -> FoldResult:
        folds = (f"fold {n}" for n, fold in enumerate(self._trial.splits, 1) if fold is split)
        name = f"node {entry.id} ({entry.syntax.family}), {next(folds, 'a first try')}"
        outcome = await self._pool.run(entry.code, self._dataset, split, limits, entry.id, name)
        entry.seconds += outcome.seconds
        return outcome

    async def _together(self, entry: Candidate, splits: list[Split]) -> list[FoldResult]:
        """In parallel, up to the first that fails."""
        tasks = [asyncio.create_task(self._execute(entry, split, self._limits)) for split in splits]
        outcomes = []
        try:
            for task in tasks:
                outcomes.append(await task)
                if outcomes[-1].status != "ok":
                    break
        finally:
            for task in tasks:
                task.cancel()
        return outcomes

    def _beaten_by(self, entry: Candidate, outcomes: list[FoldResult]) -> int | None:
        """The node that the candidate is clearly behind, on the rows it has predicted so far.

        It races the best of its own family, because the ensemble gains from a weaker family's best. The
        first of a family stops only if it lacks half of the incumbent's skill.
        """
        champion = self._population.champions.get(entry.syntax.family)
        rival = champion if champion and champion.id in self._predictions else self._population.incumbent
        if rival is None:
            return None
        own = self._trial.out_of_fold(outcomes)
        rows, other = self._trial.held_out[: len(own)], self._predictions[rival.id][: len(own)]
        dataset, block = self._dataset, np.arange(len(own)) % BLOCKS

        def scores(kept: np.ndarray) -> list[float]:
            return [dataset.score(rows[kept], predictions[kept]) for predictions in (own, other)]

        def lag(pair: list[float]) -> float:
            return dataset.task.fitness(pair[1]) - dataset.task.fitness(pair[0])

        try:
            whole = scores(block >= 0)
            if lag(whole) <= 0:
                return None
            if rival is not champion and dataset.skill(rows, whole[0]) > dataset.skill(rows, whole[1]) / 2:
                return None
            jackknife = [lag(scores(block != left_out)) for left_out in range(BLOCKS)]
        except Unscorable:
            return None
        error = np.std(jackknife) * np.sqrt(BLOCKS - 1)
        return rival.id if lag(whole) > self._policy.stop_margin * error else None
