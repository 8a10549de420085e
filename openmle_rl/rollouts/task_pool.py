"""One task's growing pool of programs, all judged on the same capped folds and journalled as a run is."""

import asyncio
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
from openmle_rl.rollouts.rewards import CONSTANT
from openmle_rl.settings import RolloutSettings

ADOPTED = "adopted"
ADOPTED_WORKING = 4
ADOPTED_FAILING = 2


class TaskPool:
    """The programs tried on one task during training, from which later moves draw their parents."""

    def __init__(
        self,
        journal: Journal,
        dataset: Dataset,
        workers: Pool,
        environment: Environment,
        settings: RolloutSettings,
    ) -> None:
        self.journal, self.dataset = journal, dataset
        self._state = SearchState(journal, dataset.task)
        self.population = self._state.population
        folds = [
            smaller(dataset, fold, settings.rows, settings.rows, settings.seed)
            for fold in plan(dataset, settings.folds, settings.seed).folds
        ]
        self._validation = CrossValidation(dataset, SplitPlan(np.arange(0), tuple(folds)))
        self._validation.splits = folds  # Nothing is submitted, so the test rows need no predictions.
        limits = Limits(
            seconds=settings.timeout,
            fit_seconds=settings.fit_seconds,
            disk=settings.disk,
            memory=workers.groups[0].resources.memory,
        )
        self._judge = Judge(
            self._state,
            FoldRunner(
                Jobs(workers, dataset),
                self._validation,
                limits,
                self.population,
                {},
                Policy(early_stop=False),
            ),
        )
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
        if candidate and self._is_constant(result):
            candidate.syntax = replace(candidate.syntax, family=CONSTANT)
        record = self.journal.move(context.id)
        return self.original(
            self._state.conclude(record, program, candidate, replace(result, predictions=None))
        )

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

    def _is_constant(self, result: CandidateResult) -> bool:
        """Whether predictions are constant within each fold; a guess such as the mean varies by fold."""
        if result.predictions is None:
            return False
        ends = np.cumsum([len(split.query) for split in self._validation.splits])
        return all((part == part[0]).all() for part in np.split(result.predictions, ends[:-1]))
