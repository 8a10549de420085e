"""The search loop. Each move is a task of its own, so model calls and executions overlap freely."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from openmle_evo import syntax
from openmle_evo.bandit import PATIENCE
from openmle_evo.clock import Clock
from openmle_evo.context import Brief, Consultant, Context, Proposer
from openmle_evo.dispatch import Dispatcher, Flight
from openmle_evo.model.spend import Exhausted
from openmle_evo.move import Answer, Ticket
from openmle_evo.node import Node, Program
from openmle_evo.pool import PoolError
from openmle_evo.race import Entry, Finish, Race
from openmle_evo.settings import FREE, USER
from openmle_evo.state import State
from openmle_gym.errors import InfrastructureError, InputError

ANSWER = 4000


class Loop:
    def __init__(
        self,
        state: State,
        brief: Brief,
        proposers: Sequence[Proposer],
        race: Race,
        workers: Callable[[], float],
        clock: Clock,
        on_node: Callable[[Node], None],
        say: Callable[[str], None],
    ) -> None:
        self._state, self._journal, self._brief, self._race = state, state.journal, brief, race
        self._clock, self._on_node, self._say = clock, on_node, say
        if state.settings.refines and not (proposers := [p for p in proposers if isinstance(p, Consultant)]):
            raise InputError(f"{state.settings.strategy} needs a language model; name one with --model.")
        self._proposers = {proposer.name: proposer for proposer in proposers}
        self._brief_id = self._journal.add_brief(brief)
        self._dispatcher = Dispatcher(state, proposers, self._brief_id, workers)
        self.flights: dict[asyncio.Task[None], Flight] = {}
        self._cut_off: list[Flight] = []
        self._capped = ""
        self._fault = ""

    async def search(self, seconds_left: Callable[[], float]) -> bool:
        """Take up unfinished moves, then make new ones. True if it stopped only because time ran out."""
        flights = self.flights

        def launch(ticket: Ticket) -> None:
            flight = Flight(ticket)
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

    def why_idle(self) -> str:
        """Why `search` ended with time left."""
        if spent := self._dispatcher.spent():
            return f"the budget of {spent} is spent"
        if self._capped:
            return self._capped
        if any(arm.resting for arm in self._state.arms.values()):
            return f"no proposer has anything new to offer{self._fault}"
        return "no further reply could be judged in time"

    def close(self) -> None:
        """Record the programs that the end of the budget cut off. A resume runs them again."""
        for flight in self._cut_off:
            self._commit(flight, Finish("cancelled"))
        # A search that errors brought to a halt says nothing of its settings, and a resume takes it up again.
        halted = all(self._state.arms[name].resting for name in self._proposers if name != "tuner")
        self._journal.set(cut_short=bool(self._fault) and halted and not self._dispatcher.spent())

    async def _fly(self, flight: Flight) -> None:
        ticket = flight.ticket
        arm = self._state.arms[ticket.proposer]
        try:
            if ticket.question:
                await self._consult(ticket)
                return
            flight.program = await self._propose(ticket)
            if ticket.redo is None:
                # The call that was answered tells the model's pace; an outage before it does not.
                calls = self._journal.calls(ticket.id)
                arm.thought(calls[-1].seconds if calls else time.monotonic() - flight.began)
            finish = await self._judge(flight, flight.program)
        except Exhausted as cap:
            self._capped = str(cap)
            return
        except PoolError:
            raise
        except InfrastructureError as error:
            self._fault = f" (the last error: {error})"
            self._say(f"Move {ticket.id} was dropped: {error}")
            self._journal.drop_move(ticket.id)
            arm.barren += PATIENCE // 5
            return
        if finish.status not in ("no_program", "duplicate"):
            arm.barren = 0
        elif ticket.proposer in FREE:  # Nothing was paid for, so there is nothing to account for.
            self._journal.drop_move(ticket.id)
            arm.barren += 1
            return
        elif not self._state.settings.evals:
            arm.barren += 1
        self._commit(flight, finish)

    async def _propose(self, ticket: Ticket) -> Program:
        if ticket.redo is not None:
            return self._journal.program(ticket.redo)
        if ticket.proposer == USER:
            script = self._state.settings.start_from[ticket.drafts]
            return Program(code=script.code, plan=f"The user's own solution, {script.name}.")
        return await self._proposers[ticket.proposer].propose(self._context(ticket))

    async def _consult(self, ticket: Ticket) -> None:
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

    def _context(self, ticket: Ticket) -> Context:
        return self._journal.context(ticket, self._brief if ticket.brief == self._brief_id else None)

    async def _judge(self, flight: Flight, program: Program) -> Finish:
        if not program.code.strip():
            return Finish("no_program", program.plan)
        found, digests = syntax.inspect(program.code), self._state.digests
        # A recipe may call on one family to prepare for another, which its syntax tree cannot tell.
        if flight.ticket.proposer == "recipes" and program.decisions:
            found = replace(found, family=str(program.decisions["family"]))
        elif flight.ticket.proposer == "tuner":
            found = replace(found, family=self._state.population.nodes[flight.ticket.parents[0]].family)
        flight.entry = Entry(flight.ticket.id, program.code, found, flight.ticket.proposer not in FREE)
        if found.digest in digests:
            return Finish("duplicate", f"The same program as node {digests[found.digest]}.")
        if found.error:
            return Finish("error", found.error)
        if program.chance is not None and program.chance < (self._state.settings.skip_below or 0):
            return Finish("skipped", f"[Not run: its stated chance of a gain was {program.chance:.0%}]")
        digests[found.digest] = flight.ticket.id
        try:
            return await self._race.run(flight.entry)
        finally:
            del digests[found.digest]

    def _is_blind(self, proposer: str) -> bool:
        """Whether it writes from nothing but the parents' code and a private run's prompts."""
        models = {model.name for model in self._state.settings.language_models}
        return self._brief.private and proposer in {*models, "tuner"}

    def _commit(self, flight: Flight, finish: Finish) -> None:
        ticket, program, entry = flight.ticket, flight.program, flight.entry
        assert program is not None
        population = self._state.population
        blind = self._is_blind(ticket.proposer) and all(population.nodes[p].shareable for p in ticket.parents)
        node = self._state.conclude(
            ticket, program, entry, finish, finished=self._clock.elapsed, shareable=blind
        )
        if node is population.incumbent:
            for arm in self._state.arms.values():
                arm.barren = 0
        self._on_node(node)
