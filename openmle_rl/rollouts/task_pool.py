"""One task's growing pool of programs, judged on capped folds and journalled as a run is."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from openmle_evo.journal import Journal
from openmle_evo.records.context import Brief, Context
from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Node, Program
from openmle_evo.search.fold_runner import CandidateResult, FoldRunner
from openmle_evo.search.judge import Judge, freeze, to_candidate
from openmle_evo.search.state import SearchState
from openmle_evo.settings.policy import Policy
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.pool import Pool, PoolError
from openmle_gym.briefing.preview import preview
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.splits import SplitPlan, plan, smaller
from openmle_rl.rollouts.bug_injection import broken_versions
from openmle_rl.rollouts.comparison import Comparison, Scored
from openmle_rl.rollouts.rewards import Outcome
from openmle_rl.rollouts.workers import gather
from openmle_rl.settings import RolloutSettings

CONSTANT = "constant"
"""The family of a program that gives every row the same answer."""
ADOPTED = "adopted"
ADOPTED_WORKING = 4
ADOPTED_FAILING = 2


class TaskPool:
    """The programs tried on one task during training, from which later moves draw their parents.

    While it is open, all programs run on the one split that `seed` gives.
    """

    def __init__(
        self,
        journal: Journal,
        dataset: Dataset,
        workers: Pool,
        environment: Environment,
        settings: RolloutSettings,
        seed: int,
    ) -> None:
        self.journal, self.dataset = journal, dataset
        self._state = SearchState(journal, dataset.task)
        self.population = self._state.population
        folds = [
            smaller(dataset, fold, settings.rows, settings.rows, seed)
            for fold in plan(dataset, settings.folds, seed).folds
        ]
        self._validation = CrossValidation(dataset, SplitPlan(np.arange(0), tuple(folds)))
        self._validation.splits = folds  # Nothing is submitted, so the test rows need no predictions.
        limits = Limits(
            seconds=settings.timeout,
            fit_seconds=settings.fit_seconds,
            disk=settings.disk,
            memory=workers.groups[0].resources.memory,
        )
        self._runner = FoldRunner(
            Jobs(workers, dataset), self._validation, limits, self.population, {}, Policy(early_stop=False)
        )
        self._judge, self._comparison = Judge(self._state, self._runner), Comparison(self._validation)
        self._results: dict[str, CandidateResult] = {}
        """On this split, by digest."""
        self._reruns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        task = dataset.task.model_copy(update={"rows": min(dataset.task.rows, settings.rows)})
        shown = preview(dataset, folds[0])
        self._brief = journal.add_brief(
            Brief(
                task=task,
                preview=shown,
                environment=environment.unmeasured(),
                limits=limits,
                folds=len(folds),
            )
        )

    def pose(self, move: Move, proposer: str, seed: int = 0, *, recall: bool = True) -> Context:
        """Freeze and journal a move. Without `recall` it has no memory, and so is always the same."""
        move = move if recall else move.model_copy(update={"sees": "results"})
        return self.journal.context(freeze(self._state, move, proposer, self._brief, drafts=seed, seed=seed))

    async def judge(self, context: Context, program: Program) -> Node | None:
        """Run a program unless it ran before, and return its node. None if the infrastructure failed."""
        if candidate := to_candidate(context.id, program, may_have_typos=False):
            await self._judge.wait_for_original(candidate)
        try:
            result = await self._judge.run(program, candidate)
        except PoolError:
            raise
        except InfrastructureError:
            self.journal.drop_move(context.id)
            return None
        if candidate and result.status != "duplicate":
            self._results[candidate.syntax.digest] = result
            if (own := _scored(program.code, result)) and self._comparison.is_constant(own):
                candidate.syntax = replace(candidate.syntax, family=CONSTANT)
        record = self.journal.move(context.id)
        return self.original(
            self._state.conclude(record, program, candidate, replace(result, predictions=None))
        )

    async def compare(self, context: Context, program: Program) -> Outcome | None:
        """Judge a program beside its parents, all on this split. None if the infrastructure failed.

        A repair that only goes back to what the failed move began with is a copy too.
        """
        parents = [parent.node for parent in context.parents]
        origins = parents
        while origins and all(origin.score is None for origin in origins):
            origins = [self.population.nodes[id] for id in origins[0].parents]
        earlier = {node.id: node for node in parents + origins}
        reruns = await gather(map(self._rerun, earlier.values()))
        if None in reruns:
            self.journal.drop_move(context.id)
            return None
        found = {node.id: (node, scored) for node, scored in filter(None, reruns)}
        if not ((judged := await self.judge(context, program)) and (rerun := await self._rerun(judged))):
            return None
        (node, own), comparison = rerun, self._comparison
        outcome = Outcome(node, tuple(found[parent.id][0] for parent in parents))
        if own is None:
            return outcome
        if comparison.is_constant(own) or any(
            other and comparison.is_copy(own, other) for _, other in found.values()
        ):
            return replace(outcome, no_op=True)
        rivals = [comparison.constant(), *(found[parent.id][1] for parent in parents)]
        return replace(outcome, gains=all(comparison.beats(own, rival) for rival in rivals if rival))

    async def add(self, programs: Iterable[Program]) -> list[Node | None]:
        """Judge programs that came from elsewhere."""
        draft = Move(operator="draft")
        return await asyncio.gather(*(self.judge(self.pose(draft, ADOPTED), program) for program in programs))

    async def adopt(self, runs: Iterable[Path]) -> None:
        """Add some of each run's best programs and failures. They run again, so scores share a split."""
        for run in runs:
            with Journal.read(run) as journal:
                nodes = list(journal.nodes())
                working = sorted((n for n in nodes if n.score is not None), key=self.population.fitness)
                failing = {n.signature: n for n in nodes if n.status in FAILURES and n.status != "timeout"}
                chosen = working[-ADOPTED_WORKING:] + list(failing.values())[:ADOPTED_FAILING]
                programs = [
                    journal.program(node.id) for node in chosen if node.digest not in self._state.digests
                ]
            await self.add(programs)

    async def inject_bug(self, program: Program, random: Random) -> tuple[Node, Program] | None:
        """Inject bugs into a working program until one makes it fail. Return that failure and its repair."""
        for broken, repair in broken_versions(program.code, random):
            (node,) = await self.add([Program(code=broken, plan=program.plan)])
            if node and node.status in FAILURES and node.status != "timeout":
                return node, repair
        return None

    def original(self, node: Node) -> Node:
        """Return the node that a duplicate repeats, or else the node itself."""
        return self.population.nodes[self._state.digests[node.digest]] if node.status == "duplicate" else node

    def skill(self, node: Node) -> float:
        return self.dataset.skill(self._validation.held_out, node.score)

    async def _rerun(self, node: Node) -> tuple[Node, Scored | None] | None:
        """Give a node as it does on this split, running it if need be. None if the infrastructure failed."""
        code = self.journal.code(node.id)
        if (
            not (candidate := to_candidate(node.id, Program(code=code), may_have_typos=False))
            or candidate.syntax.error
        ):
            return node, None
        async with self._reruns[node.digest]:
            if node.digest not in self._results:
                try:
                    self._results[node.digest] = await self._runner.run(candidate)
                except PoolError:
                    raise
                except InfrastructureError:
                    return None
        result = self._results[node.digest]
        current = node.model_copy(update={"status": result.status, "score": result.score})
        if node.score is not None and result.score is not None:
            self.population.nodes[node.id] = current  # So that its children's gains are on one split.
        return current, _scored(code, result)


def _scored(code: str, result: CandidateResult) -> Scored | None:
    if result.score is None or result.predictions is None:
        return None
    return Scored(code, result.predictions, result.score)
