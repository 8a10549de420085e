"""The search loop: ask for a move, get a program, score it, and commit the node.

`Loop.search` asks the scheduler for moves and runs each in an asyncio task of its own, so model calls and
executions overlap. `Loop._make_move` is the whole life of one move.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from openmle_evo.llm.caps import CapReached
from openmle_evo.records.context import Brief, Consultant, Context, Proposer, Starter, Traits, traits_of
from openmle_evo.records.move import Answer, MoveRecord
from openmle_evo.records.node import Node, Program
from openmle_evo.records.steering import STOPPED
from openmle_evo.search.clock import Clock
from openmle_evo.search.fold_runner import CandidateResult, FoldRunner
from openmle_evo.search.judge import Judge, to_candidate
from openmle_evo.search.scheduling.backoff import PATIENCE, Backoff
from openmle_evo.search.scheduling.scheduler import PendingMove, Scheduler
from openmle_evo.search.state import SearchState
from openmle_evo.search.steering import BY_USER, NodeStopped, Steering
from openmle_evo.workers.pool import PoolError
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from openmle_gym.system.logs import logger

LONGEST_ANSWER = 4000
"""The characters that are kept from the end of a critique, lesson or vote."""
OUTAGE_SHARE = 0.1
"""A run whose time ran out counts as ended by errors if they took up this last share of it."""


@dataclass(frozen=True)
class Ending:
    """Why a search ended."""

    reason: str
    by_errors: bool = False
    """Errors ended it, so its result says nothing of its settings, and a resume continues it."""
    fruitless: bool = False
    """It was paying for calls that gave no working program."""


class Loop:
    """Makes moves until a budget is spent or no proposer has one to make.

    `workers` gives the number of workers that this run should keep busy now, and `errors` describes a node's.
    """

    def __init__(
        self,
        state: SearchState,
        brief: Brief,
        proposers: Sequence[Proposer],
        runner: FoldRunner,
        workers: Callable[[], float],
        clock: Clock,
        on_node: Callable[[Node], None],
        steering: Steering,
        errors: Callable[[int], str],
    ) -> None:
        self._state, self._journal, self._brief = state, state.journal, brief
        self._judge = Judge(state, runner)
        self._clock, self._on_node, self._steering = clock, on_node, steering
        if state.settings.refines:
            proposers = [one for one in proposers if isinstance(one, Consultant | Starter)]
            if not any(isinstance(one, Consultant) for one in proposers):
                raise InputError(f"{state.settings.strategy} needs a language model; name one with --model.")
        self._proposers = {proposer.name: proposer for proposer in proposers}
        self._traits = {proposer.name: traits_of(proposer) for proposer in proposers}
        self._brief_id = self._journal.add_brief(brief)
        self._scheduler = Scheduler(state, proposers, self._brief_id, workers, clock, errors)
        self.pending: dict[asyncio.Task[None], PendingMove] = {}
        self._cut_off: list[PendingMove] = []
        self._cap_reached = ""

    def refresh(self) -> None:
        """Pass the user's new advice and programs on to later moves."""
        self._brief = self._steering.advised(self._brief)
        self._brief_id = self._journal.add_brief(self._brief)
        self._scheduler.refresh(self._brief_id)

    async def search(self, seconds_left: Callable[[], float], grace: Callable[[], float]) -> bool:
        """Resume unfinished moves, then make new ones. Return True if it stopped because time ran out.

        Moves that cost tokens may end up to `grace` seconds late.
        """
        pending = self.pending
        try:
            for unfinished in self._journal.unfinished_moves():
                self._start(unfinished)
            while True:
                left, extra = seconds_left(), grace()
                while (
                    left + extra > 0
                    and not (self._cap_reached or self._steering.stopping)
                    and (move := self._scheduler.ask(pending.values(), left, extra))
                ):
                    self._start(move)
                wait = left + extra * any(map(self._is_worth_waiting, pending.values()))
                if wait <= 0 or self._steering.stopping:
                    return True
                if not pending:
                    return False
                done, _ = await asyncio.wait(
                    pending, timeout=min(wait, 1), return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    del pending[task]
                    task.result()
                if not done:
                    self._journal.set(elapsed=self._clock.elapsed)
        finally:
            for task in pending:
                task.cancel()
            self._cut_off = [one for task, one in pending.items() if one.candidate and not task.done()]
            await asyncio.gather(*pending, return_exceptions=True)
            pending.clear()

    def close(self, out_of_time: bool) -> Ending:
        """Commit the programs that were cut off as `cancelled` nodes, for a resume to run, and say why."""
        for pending in self._cut_off:
            self._commit(pending, CandidateResult("cancelled"))
        return self._ending(out_of_time)

    def _is_worth_waiting(self, pending: PendingMove) -> bool:
        """Whether a move is paid for, and has its program or is not far behind its proposer's usual pace."""
        usual = self._state.proposer_stats[pending.move.proposer].proposing_seconds or math.inf
        in_time = pending.program is not None or time.monotonic() - pending.began < 2 * usual
        return pending.traits.costs_tokens and in_time

    def _start(self, move: MoveRecord) -> None:
        if move.proposer not in self._proposers and move.redo is None:
            logger.info(f"Move {move.id} was dropped: the run no longer uses {move.proposer}.")
            self._journal.drop_move(move.id)
            return
        pending = PendingMove(move, self._traits.get(move.proposer, Traits()), time.monotonic())
        self.pending[asyncio.create_task(self._make_move(pending))] = pending

    async def _make_move(self, pending: PendingMove) -> None:
        """Take one move to its end: a node, the answer to its question, or a drop."""
        move, backoff = pending.move, self._backoff(pending.move.proposer)
        if move.redo is None and (not pending.traits.instant or backoff.failing):
            await asyncio.sleep(backoff.pause(self._clock.elapsed))
        try:
            if move.question:
                await self._consult(move)
                return
            async with self._steering.stoppable(move):
                pending.program = await self._propose(move)
                # A first try also tells the pace of a baseline's features, so that they can give way.
                tried = pending.traits.when_idle or not pending.traits.instant
                pending.candidate = to_candidate(
                    move.id, pending.program, tried, self._scheduler.priority(pending)
                )
                self._steering.check(move)
                result = await self._judge.run(pending.program, pending.candidate)
        except NodeStopped:
            pending.program = pending.program or Program(code="")
            self._commit(pending, CandidateResult("stopped" if pending.candidate else "no_program", BY_USER))
        except CapReached as cap:  # The move stays unfinished, for a resume with a higher cap.
            self._cap_reached = str(cap)
        except PoolError:
            raise
        except InfrastructureError as error:
            self._drop(move, error)
        else:
            self._settle(pending, result)

    async def _propose(self, move: MoveRecord) -> Program:
        """Ask the proposer for a program, or read back that of the cancelled node which is to be redone."""
        if move.redo is not None:
            return self._journal.program(move.redo)
        if self._traits[move.proposer].costs_tokens:
            self._steering.check(move)
        stats, began = self._state.proposer_stats[move.proposer], time.monotonic()
        program = await self._proposers[move.proposer].propose(self._context(move))
        if calls := self._journal.calls(move.id):
            # The calls that were answered tell the model's pace; an outage among them does not.
            stats.time_proposal(sum(call.seconds for call in calls if not call.error) or calls[-1].seconds)
            stats.backoff.answered()
        else:
            stats.time_proposal(time.monotonic() - began)
        return program

    async def _consult(self, move: MoveRecord) -> None:
        """Ask for a critique, lesson or vote, and pass it to the strategy."""
        consultant, backoff = self._proposers[move.proposer], self._backoff(move.proposer)
        assert move.question and isinstance(consultant, Consultant)
        text = await consultant.consult(self._context(move))
        answer = Answer(
            id=move.id,
            question=move.question,
            chain=move.chain,
            text=text.strip()[-LONGEST_ANSWER:],  # Verdicts and rankings come last.
            tokens=sum(self._journal.spent(move.id)[:2]),
            after=len(self._state.population.nodes),
        )
        self._state.hear(answer)
        backoff.answered()
        backoff.empty_streak += len(self._journal.calls(move.id))

    def _settle(self, pending: PendingMove, result: CandidateResult) -> None:
        """Update the proposer's backoff with the result, and commit the node."""
        move, backoff = pending.move, self._backoff(pending.move.proposer)
        calls = self._paid_calls(move)
        if move.redo is None and not calls:  # With no model to wait for, only a whole move ends an outage.
            backoff.answered()
        passed = bool(pending.program and pending.program.passed)
        alone = all(one is pending or one.traits.when_idle for one in self.pending.values())
        backoff.passes = backoff.passes + alone if passed else 0
        for name in self._traits:  # Each pass waits for one more result. A new best ends the wait.
            own = self._backoff(name)
            own.resting = max(own.resting + (passed and own is backoff) - bool(result.fold_scores), 0)
        nothing_new = result.status in ("no_program", "duplicate")
        if result.status in ("ok", "stopped") or not (calls or nothing_new):
            backoff.empty_streak = 0
        else:
            backoff.empty_streak += calls or 1
        if (
            nothing_new and pending.traits.instant
        ):  # Nothing was paid for, so no node needs to account for it.
            self._journal.drop_move(move.id)
        else:
            self._commit(pending, result)

    def _commit(self, pending: PendingMove, result: CandidateResult) -> None:
        move, population = pending.move, self._state.population
        assert pending.program is not None
        blind = self._brief.private and not pending.traits.sees_data
        shareable = blind and all(population.nodes[parent].shareable for parent in move.parents)
        node = self._state.conclude(
            move,
            pending.program,
            pending.candidate,
            result,
            finished=self._clock.elapsed,
            shareable=shareable,
        )
        if node is population.incumbent:
            for name, traits in self._traits.items():
                self._backoff(name).resting = 0
                if not traits.costs_tokens:  # A new incumbent gives it something new to work on.
                    self._backoff(name).empty_streak = 0
        self._on_node(node)

    def _drop(self, move: MoveRecord, error: InfrastructureError) -> None:
        """Give up a move that a server or a worker failed. It makes no node, and its proposer backs off."""
        backoff = self._backoff(move.proposer)
        if not backoff.failing or str(error) != backoff.cause:
            logger.info(f"Move {move.id} was dropped: {error}")
        self._journal.drop_move(move.id)
        backoff.failed(str(error), self._clock.elapsed, timed=bool(self._clock.budget))
        backoff.avoid(move)
        backoff.empty_streak += self._paid_calls(move)
        backoff.given_up |= isinstance(error, PermanentError)

    def _ending(self, out_of_time: bool) -> Ending:
        if self._steering.stopping:
            return Ending(STOPPED)
        if spent := self._scheduler.spent():
            return Ending(f"the budget of {spent} is spent")
        if self._scheduler.solved:
            return Ending("the score is perfect")
        # A proposer with a `max_share` cannot carry a search, so only the others count.
        backoffs = {name: self._backoff(name) for name, own in self._traits.items() if own.max_share is None}
        now = self._clock.elapsed
        failing = {
            name: backoff.cause
            for name, backoff in backoffs.items()
            if backoff.failing
            and (backoff.exhausted or self._cap_reached or now - backoff.since > OUTAGE_SHARE * now)
        }
        exhausted = [name for name, backoff in backoffs.items() if backoff.exhausted and name not in failing]
        if len(failing) + len(exhausted) == len(backoffs):
            if failing:
                return Ending(f"errors ended the search: {'; '.join(failing.values())}", by_errors=True)
            if paid := [
                name for name in exhausted if self._traits[name].costs_tokens and not backoffs[name].passes
            ]:
                reason = f"{PATIENCE} calls in a row to {' and '.join(paid)} gave no new working program"
                return Ending(reason, fruitless=True)
        if out_of_time:
            return Ending("the time budget is spent")
        if self._cap_reached:
            return Ending(self._cap_reached)
        if self._scheduler.short_of_time and not exhausted:
            return Ending("no further reply could be judged in time")
        return Ending("no proposer has anything new to offer")

    def _context(self, move: MoveRecord) -> Context:
        return self._journal.context(move, self._brief if move.brief == self._brief_id else None)

    def _paid_calls(self, move: MoveRecord) -> int:
        """Count a move's calls to a model. Those that use the tool count as one with its answer."""
        calls = self._journal.calls(move.id)
        return sum(not call.tool_calls for call in calls) or min(len(calls), 1)

    def _backoff(self, proposer: str) -> Backoff:
        return self._state.proposer_stats[proposer].backoff
