"""The search loop. Each move is a task of its own, so model calls and executions overlap freely."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from openmle_evo.llm.caps import CapReached
from openmle_evo.records.context import Brief, Consultant, Context, Proposer, Starter, traits_of
from openmle_evo.records.move import Answer, MoveRecord
from openmle_evo.records.node import Node, Program
from openmle_evo.search.backoff import PATIENCE
from openmle_evo.search.clock import Clock
from openmle_evo.search.fold_runner import CandidateResult, FoldRunner
from openmle_evo.search.judge import Judge, admit
from openmle_evo.search.scheduler import PendingMove, Scheduler
from openmle_evo.search.state import SearchState
from openmle_evo.workers.pool import PoolError
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from openmle_gym.system.logs import logger

ANSWER = 4000
LOST_SHARE = 0.1
"""Errors ended a run whose time ran out if they took this much of it, at the end."""


@dataclass(frozen=True)
class Ending:
    """Why a search ended."""

    reason: str
    by_errors: bool = False
    """It says nothing of its settings, and a resume takes it up again."""
    fruitless: bool = False
    """It was paying for calls that gave no working program."""


class Loop:
    def __init__(
        self,
        state: SearchState,
        brief: Brief,
        proposers: Sequence[Proposer],
        race: FoldRunner,
        workers: Callable[[], float],
        clock: Clock,
        on_node: Callable[[Node], None],
    ) -> None:
        self._state, self._journal, self._brief = state, state.journal, brief
        self._judge = Judge(state, race)
        self._clock, self._on_node = clock, on_node
        if state.settings.refines:
            proposers = [one for one in proposers if isinstance(one, Consultant | Starter)]
            if not any(isinstance(one, Consultant) for one in proposers):
                raise InputError(f"{state.settings.strategy} needs a language model; name one with --model.")
        self._proposers = {proposer.name: proposer for proposer in proposers}
        self._traits = {proposer.name: traits_of(proposer) for proposer in proposers}
        self._brief_id = self._journal.add_brief(brief)
        self._dispatcher = Scheduler(state, proposers, self._brief_id, workers)
        self.flights: dict[asyncio.Task[None], PendingMove] = {}
        self._cut_off: list[PendingMove] = []
        self._capped = ""

    async def search(self, seconds_left: Callable[[], float]) -> bool:
        """Take up unfinished moves, then make new ones. True if it stopped only because time ran out."""
        flights = self.flights

        def launch(ticket: MoveRecord) -> None:
            flight = PendingMove(ticket, self._traits[ticket.proposer])
            flights[asyncio.create_task(self._fly(flight))] = flight

        try:
            for ticket in self._journal.unfinished_moves():
                launch(ticket)
            while (left := seconds_left()) > 0:
                while not self._capped and (next_ticket := self._dispatcher.ask(flights.values(), left)):
                    launch(next_ticket)
                if not flights:
                    return False
                done, _ = await asyncio.wait(
                    flights, timeout=min(left, 1), return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    del flights[task]
                    task.result()
                if not done:
                    self._journal.set(elapsed=self._clock.elapsed)
            return True
        finally:
            self._cut_off = [flight for task, flight in flights.items() if task.cancel() and flight.entry]
            await asyncio.gather(*flights, return_exceptions=True)
            flights.clear()

    def close(self, out_of_time: bool) -> Ending:
        """Record the programs that the end of the budget cut off, which a resume runs again."""
        for flight in self._cut_off:
            self._commit(flight, CandidateResult("cancelled"))
        if spent := self._dispatcher.spent():
            return Ending(f"the budget of {spent} is spent")
        backoffs = {
            name: self._state.arms[name].backoff
            for name, traits in self._traits.items()
            if traits.max_share is None
        }
        now = self._clock.elapsed
        failing = {
            name: backoff.cause
            for name, backoff in backoffs.items()
            if backoff.failing and (backoff.resting or self._capped or now - backoff.since > LOST_SHARE * now)
        }
        resting = [name for name, backoff in backoffs.items() if backoff.resting and name not in failing]
        if len(failing) + len(resting) == len(backoffs):
            if failing:
                return Ending(f"errors ended the search: {'; '.join(failing.values())}", by_errors=True)
            if paid := [name for name in resting if self._traits[name].costs_tokens]:
                reason = f"{PATIENCE} calls in a row to {' and '.join(paid)} gave no new working program"
                return Ending(reason, fruitless=True)
        if out_of_time or self._capped:
            return Ending("the time budget is spent" if out_of_time else self._capped)
        return Ending(
            "no proposer has anything new to offer" if resting else "no further reply could be judged in time"
        )

    async def _fly(self, flight: PendingMove) -> None:
        ticket = flight.ticket
        arm = self._state.arms[ticket.proposer]
        backoff, asks = arm.backoff, ticket.redo is None
        if asks and (not flight.traits.instant or backoff.failing):
            await asyncio.sleep(backoff.pause(self._clock.elapsed))
        began = time.monotonic()
        try:
            if ticket.question:
                await self._consult(ticket)
                backoff.answered()
                backoff.fruitless += len(self._journal.calls(ticket.id))
                return
            flight.program = await self._propose(ticket)
            # The call that was answered tells the model's pace; an outage before it does not.
            calls = self._journal.calls(ticket.id)
            if asks:
                arm.thought(calls[-1].seconds if calls else time.monotonic() - began)
            if calls:
                backoff.answered()
            flight.entry = admit(ticket.id, flight.program, may_have_typos=not flight.traits.instant)
            finish = await self._judge.run(flight.program, flight.entry)
        except CapReached as cap:
            self._capped = str(cap)
            return
        except PoolError:
            raise
        except InfrastructureError as error:
            self._drop(ticket, error)
            return
        if asks and not calls:
            backoff.answered()
        nothing_new = finish.status in ("no_program", "duplicate")
        if finish.status in ("ok", "stopped") or not (calls or nothing_new):
            backoff.fruitless = 0
        else:
            backoff.fruitless += len(calls) or 1
        if nothing_new and flight.traits.instant:  # Nothing was paid for, so there is nothing to account for.
            self._journal.drop_move(ticket.id)
        else:
            self._commit(flight, finish)

    def _drop(self, ticket: MoveRecord, error: InfrastructureError) -> None:
        backoff = self._state.arms[ticket.proposer].backoff
        if not backoff.failing or str(error) != backoff.cause:
            logger.info(f"Move {ticket.id} was dropped: {error}")
        self._journal.drop_move(ticket.id)
        backoff.failed(str(error), self._clock.elapsed, timed=bool(self._clock.budget))
        backoff.avoid(ticket)
        backoff.fruitless += len(self._journal.calls(ticket.id))
        backoff.given_up |= isinstance(error, PermanentError)

    async def _propose(self, ticket: MoveRecord) -> Program:
        if ticket.redo is not None:
            return self._journal.program(ticket.redo)
        return await self._proposers[ticket.proposer].propose(self._context(ticket))

    async def _consult(self, ticket: MoveRecord) -> None:
        consultant = self._proposers[ticket.proposer]
        assert ticket.question and isinstance(consultant, Consultant)
        text = await consultant.consult(self._context(ticket))
        answer = Answer(
            id=ticket.id,
            question=ticket.question,
            chain=ticket.chain,
            text=text.strip()[-ANSWER:],  # Verdicts and rankings come last.
            tokens=sum(self._journal.spent(ticket.id)[:2]),
            after=len(self._state.population.nodes),
        )
        self._state.hear(answer)

    def _context(self, ticket: MoveRecord) -> Context:
        return self._journal.context(ticket, self._brief if ticket.brief == self._brief_id else None)

    def _commit(self, flight: PendingMove, finish: CandidateResult) -> None:
        ticket, program, entry = flight.ticket, flight.program, flight.entry
        assert program is not None
        population = self._state.population
        blind = self._brief.private and not flight.traits.sees_data
        shareable = blind and all(population.nodes[parent].shareable for parent in ticket.parents)
        node = self._state.conclude(
            ticket, program, entry, finish, finished=self._clock.elapsed, shareable=shareable
        )
        if node is population.incumbent:
            for name, traits in self._traits.items():
                if not traits.costs_tokens:  # A new best gives it something new to work on.
                    self._state.arms[name].backoff.fruitless = 0
        self._on_node(node)
