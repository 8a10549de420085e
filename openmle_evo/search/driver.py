"""Drive one run, new or resumed: from its journal, through the search, to its final submission."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from openmle_evo import sizing
from openmle_evo.ensemble.final_fits import LONG_SHARE, PROMOTION_SHARE, FinalFits, worthwhile
from openmle_evo.ensemble.selection import perfect_score
from openmle_evo.ensemble.submission import SubmissionBuilder, submit_constant
from openmle_evo.journal import Journal
from openmle_evo.journal_file import Facts
from openmle_evo.proposers import priors
from openmle_evo.proposers.choose import proposers
from openmle_evo.proposers.move_tool import ToolSupport
from openmle_evo.records.context import Brief, Context, CpuWorkers, Proposer
from openmle_evo.records.node import Decisions, Node
from openmle_evo.search.clock import Clock
from openmle_evo.search.error_analysis import ErrorAnalysis
from openmle_evo.search.fold_runner import FoldRunner
from openmle_evo.search.hooks import HookRunner
from openmle_evo.search.loop import Ending, Loop
from openmle_evo.search.progress import Progress
from openmle_evo.search.state import SearchState
from openmle_evo.search.steering import Steering
from openmle_evo.search.timesheet import Timesheet
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.search import Settings
from openmle_evo.storage import inbox
from openmle_evo.storage.overlap import Sketch
from openmle_evo.storage.reopening import store_plan, stored_plan
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.pool import Pool
from openmle_gym.briefing.preview import preview
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.splits import SplitPlan, fewer, plan
from openmle_gym.system.logs import logger

EXIT_SECONDS = 0.8
"""Kept back from the budget for shutting the workers down."""


class Driver:
    """Sets up one run's folds, brief and proposers, runs its loop, and records how it ended.

    `share` is the part of the pool that this run should keep busy. `batch` is the folder of its batch.
    """

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        dataset: Dataset,
        pool: Pool,
        clock: Clock,
        share: float = 1.0,
        batch: Path | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        inbox.drop_stops(journal.folder)
        if settings.trusted and not journal.settings.trusted:
            settings = settings.model_copy(update={"foreign_code": True})
        self._journal, self._settings, self._dataset, self._pool = journal, settings, dataset, pool
        self._clock, self._jobs = clock, Jobs(pool, dataset, share)
        self._timesheet = Timesheet(journal, self._jobs, clock)
        self._before = Facts(
            state=journal.state,
            reason=journal.reason,
            settings=journal.settings,
            elapsed=journal.elapsed,
            time=journal.time,
        )
        journal.set(settings=settings)
        self._state = SearchState(journal, dataset.task)
        self._progress = Progress(self._state, clock)
        self._steering, self._hooks = Steering(self._state, batch), HookRunner(journal, hooks or Hooks())
        self._tool: ToolSupport | None = None

    async def drive(self) -> None:
        """Search, and record how that ended. If it raises, the run is there to be resumed.

        A finished run stays as it was if errors keep a resume from adding a node.
        """
        async with self._hooks.running(lambda: self._state.population.incumbent):
            await self._drive()

    async def _drive(self) -> None:
        journal, population = self._journal, self._state.population
        nodes, restored = len(population.nodes), Facts()
        journal.set(state="running", competition=self._dataset.competition or "", reason="")
        try:
            if not population.incumbent:
                journal.set(sketch=Sketch.of(self._dataset))
                submit_constant(journal.folder, self._dataset)
            with self._progress.reporting():
                ending = await self._search()
            if ending.by_errors and self._is_as_finished(nodes):
                raise InfrastructureError(f"{journal.folder} is unchanged, since {ending.reason}")
            failed = ending.fruitless or not population.incumbent
            journal.set(
                state="failed" if failed else "interrupted" if ending.by_errors else "finished",
                reason=ending.reason,
                cut_short=ending.by_errors,
            )
        except Exception:
            restored = self._before if self._is_as_finished(nodes) else Facts()
            raise
        finally:
            journal.set(**Facts(elapsed=self._clock.elapsed, time=self._timesheet.total()) | restored)

    async def first_move(self) -> Context:
        """Build the context of a first draft, for a dry run. No proposer is asked and nothing runs."""
        environment = await self._pool.ready()
        brief = self._brief(self._cross_validation(), environment, self._priors()[1])
        left = None if math.isinf(self._left()) else round(self._left())
        return Context(id=1, brief=brief, operator="draft", seconds_left=left)

    def kept_for_long_fits(self, limits: Limits) -> float:
        """Give the seconds that would be kept back for a best program that may gain from them."""
        most = LONG_SHARE * self._left() if self._settings.refit else 0
        return worthwhile(most, limits, self._settings.wall, self._workers())

    def _is_as_finished(self, nodes: int) -> bool:
        """Whether the run had finished before this resume, and still has only these nodes."""
        return self._before["state"] == "finished" and len(self._state.population.nodes) == nodes

    async def _search(self) -> Ending:
        state, settings = self._state, self._settings
        async with AsyncExitStack() as stack:
            starts, notes = self._priors()
            try:
                async with asyncio.timeout(None if math.isinf(self._left()) else self._left()):
                    team = await stack.enter_async_context(
                        proposers(settings, self._journal, state.seen, starts, lambda: self._tool)
                    )
                    environment = await self._pool.ready()
            except TimeoutError:
                if state.population.incumbent:
                    builder = self._builder(self._cross_validation(), None)
                    await builder.finish(0)
                    await builder.grade()
                return Ending("the budget ended before the workers and models were ready")
            self._timesheet.begin()
            state.models.adopt(state.population.nodes)
            cv = self._cross_validation()
            state.population.perfect = perfect_score(self._dataset, cv.held_out)
            self._steering.begin(environment.confined)
            brief = self._steering.advised(self._brief(cv, environment, notes))
            self._progress.begin(brief, len(cv.plan.sealed), self._pool.groups, [one.name for one in team])
            builder = self._builder(cv, brief.limits)
            stack.callback(builder.stop)
            self._hooks.is_current = builder.is_current
            return await self._search_and_submit(brief, [self._steering.scripts, *team], cv, builder)

    def _brief(self, cv: CrossValidation, environment: Environment, notes: tuple[str, ...]) -> Brief:
        settings, dataset = self._settings, self._dataset
        budget, fit_seconds = self._seconds_per_worker(), self._fit_seconds()
        timeout = settings.timeout or sizing.timeout(max(fit_seconds, sizing.fit_seconds(budget, 1)), budget)
        limits = Limits(
            seconds=timeout,
            memory=self._pool.groups[0].resources.memory,
            disk=settings.disk,
            fit_seconds=fit_seconds,
            prepare_seconds=sizing.prepare_seconds(timeout, budget),
        )
        shown = preview(dataset, cv.splits[0])
        beside = next((group.resources for group in self._pool.groups[1:] if group.size), None)
        return Brief(
            task=dataset.task,
            preview=shown,
            environment=environment.unmeasured() if math.isinf(self._left()) else environment,
            limits=limits,
            folds=len(cv.plan.folds),
            notes=notes,
            goal=settings.goal.strip(),
            private=settings.private and bool(settings.models),
            cpu_workers=beside and CpuWorkers(cores=beside.cores, memory=beside.memory),
            final_seconds=round(self.kept_for_long_fits(limits) * (1 - PROMOTION_SHARE)) or None,
        )

    async def _search_and_submit(
        self, brief: Brief, team: Sequence[Proposer], cv: CrossValidation, builder: SubmissionBuilder
    ) -> Ending:
        """Search, then build the submission. If that leaves a good part of the time unused, do both again."""
        state, steering = self._state, self._steering

        def on_node(node: Node) -> None:
            if node is state.population.incumbent:
                builder.keep_current()
                self._hooks.new_best(node)
            self._progress.node(node)
            self._timesheet.record()

        analysis = ErrorAnalysis(cv)

        @lru_cache(maxsize=64)
        def errors(node: int) -> str:
            return analysis.describe(state.predictions[node]) if node in state.predictions else ""

        def settle_folds(seconds: float) -> None:
            if self._settings.runs_baselines and not any(
                one.program and one.traits.costs_tokens for one in loop.pending.values()
            ):
                seconds = max(seconds, sizing.MODEL_SECONDS)
            values = len(cv.plan.folds[0].query) * self._dataset.task.predicted_cells
            cv.narrow(sizing.affordable_folds(seconds, brief.limits.aim, values))
            store_plan(self._journal, cv.plan)
            if len(cv.plan.folds) < brief.folds:
                logger.info(f"Programs take long here, so each gets {len(cv.plan.folds)} fold(s).")

        runner = FoldRunner(
            self._jobs,
            cv,
            brief.limits,
            state.population,
            state.predictions,
            self._settings,
            builder.fits.fold_models,
            settle_folds if self._journal.folds_open else None,
            builder.fits.promotions.done,
        )
        loop = Loop(state, brief, team, runner, self._workers, self._clock, on_node, steering, errors)
        self._progress.pending = loop.pending.values()
        budget = self._clock.budget or math.inf

        def searching_time() -> float:
            return self._left() - builder.reserve(left_before, budget)

        def time_for_turns() -> float:
            unspent = (self._settings.sandbox_budget or math.inf) - state.sandbox_seconds
            return min(searching_time(), unspent / self._workers())

        self._tool = ToolSupport(self._jobs, self._journal, lambda: cv.plan.folds[0].train, time_for_turns)
        left_before = self._left()
        with steering.watching(loop.refresh):
            while True:
                out_of_time = await loop.search(searching_time, partial(builder.fits.grace, left_before))
                unused = searching_time()
                if state.population.incumbent:
                    await steering.finish(builder, self._left())
                left_before = self._left()
                # A promotion that shows no gain frees the time that was kept for long fits.
                more = out_of_time or searching_time() > unused + 1 or steering.added_late
                short = left_before < max(1.5, 0.03 * budget if self._clock.budget else 0)
                if steering.stopping or short or not more:
                    break
        ending = loop.close(out_of_time)
        await builder.grade()
        troubles = [getattr(one, "trouble", "") for one in (self._pool, *team)]
        unsaid = [trouble for trouble in troubles if trouble not in ending.reason]
        return replace(ending, reason="; ".join([ending.reason, *unsaid]))

    def _builder(self, cv: CrossValidation, limits: Limits | None) -> SubmissionBuilder:
        state = self._state
        fits = FinalFits(
            self._journal, cv, state.population, state.predictions, self._jobs, state.models, limits
        )
        builder = SubmissionBuilder(self._journal, cv, state.population, state.predictions, fits)
        builder.keep_current()
        return builder

    def _cross_validation(self) -> CrossValidation:
        """Load the folds. They are made once and journalled, so no resume or later version changes them."""
        journal, settings, dataset = self._journal, self._settings, self._dataset
        if journal.split is None:
            most = settings.folds or sizing.most_folds(dataset.task)
            # The first folds of five are used, so that fewer folds do not mean fewer training rows.
            cv = CrossValidation(
                dataset, plan(dataset, most if settings.folds or most == 1 else sizing.FOLDS, settings.seed)
            )
            cv.narrow(most)
            rows = partial(
                sizing.search_rows,
                dataset.task,
                fit_seconds=self._fit_seconds(),
                memory=min(group.resources.memory for group in self._pool.groups if group.size),
            )
            folds = (
                Split(fewer(dataset, f.train, rows(len(f.train)), settings.seed), f.query)
                for f in cv.plan.folds
            )
            # Runs that must repeat, or be paired with others, cannot go by the clock.
            measured = most > 1 and settings.timed and not settings.folds and not settings.history
            store_plan(journal, SplitPlan(cv.plan.sealed, tuple(folds)), is_open=measured)
        return CrossValidation(dataset, stored_plan(journal))

    def _fit_seconds(self) -> float:
        """Load the `seconds` at which candidates compete. A resume keeps them, so scores stay comparable."""
        journal, settings = self._journal, self._settings
        if (seconds := journal.fit_seconds) is None:
            usual = sizing.fit_seconds(self._seconds_per_worker(), self._workers(), settings.timeout)
            seconds = settings.fit_seconds or usual
            journal.set(fit_seconds=seconds)
        return seconds

    def _priors(self) -> tuple[Sequence[Decisions], tuple[str, ...]]:
        if not self._settings.priors or not self._settings.priors_file:
            return (), ()
        return priors.retrieve(priors.read(self._settings.priors_file), self._dataset)

    def _left(self) -> float:
        return self._clock.left - EXIT_SECONDS

    def _workers(self) -> float:
        return self._jobs.workers

    def _seconds_per_worker(self) -> float | None:
        sandbox = self._settings.sandbox_budget
        return min(filter(None, [self._clock.budget, sandbox and sandbox / self._workers()]), default=None)
