"""Decide whether to ask for another move now, of which proposer, and freeze what it may know."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from random import Random

from openmle_evo import memory, syntax
from openmle_evo.context import Board, Proposer
from openmle_evo.move import Move, Ticket
from openmle_evo.node import Node, Operator, Program
from openmle_evo.race import Entry
from openmle_evo.settings import FREE, USER
from openmle_evo.state import State

TUNER_WAITS = 10
TRIES = 3
"""For a program that is at hand, but whose moves the machinery keeps failing."""


@dataclass
class Flight:
    """A move that has been asked for and is not yet a node."""

    ticket: Ticket
    began: float = field(default_factory=time.monotonic)
    program: Program | None = None
    entry: Entry | None = None


class Dispatcher:
    def __init__(
        self, state: State, proposers: Sequence[Proposer], brief: int, workers: Callable[[], float]
    ) -> None:
        self._state, self._proposers, self._brief, self._workers = state, proposers, brief, workers
        self._last = state.journal.last_move()
        self._scripts = [syntax.inspect(script.code).digest for script in state.settings.start_from]
        self._tries: Counter[str] = Counter()

    def ask(self, flights: Collection[Flight], seconds_left: float) -> Ticket | None:
        """The next move, already journalled; or None, if none should start now."""
        state, settings = self._state, self._state.settings
        if self.spent(len(flights)):
            return None
        rng = Random(f"{settings.seed} {self._last + 1} {settings.repeat or ''}".strip())
        pending = [flight.ticket for flight in flights]
        # A program that is paid for goes first, however many replies are awaited.
        running = [flight for flight in flights if flight.program or flight.ticket.redo]
        for digest, node in state.cancelled.items():
            waiting = digest not in state.digests and all(ticket.redo != node.id for ticket in pending)
            if waiting and self._tries[digest] < TRIES and self._has_room(node.proposer, running):
                self._tries[digest] += 1
                return self._issue(state.journal.move(node.id).model_copy(update={"redo": node.id}))
        for number, digest in enumerate(self._scripts):
            asked = any((ticket.proposer, ticket.drafts) == (USER, number) for ticket in pending)
            if asked or digest in state.digests or digest in state.cancelled or self._tries[digest] == TRIES:
                continue
            if not self._has_room(USER, flights):
                return None
            self._tries[digest] += 1
            # Under a refinement strategy, each script begins a chain of its own.
            return self._issue(
                Ticket(operator="draft", chain=-number, id=0, proposer=USER, brief=self._brief, drafts=number)
            )
        ready = [proposer for proposer in self._proposers if self._may_ask(proposer, flights, seconds_left)]
        ready.sort(key=lambda one: -state.arms[one.name].promise(rng) if settings.bandit else rng.random())
        for proposer in ready:
            if move := self._choose(proposer, pending, rng):
                if settings.sandbox_budget:
                    unspent = settings.sandbox_budget - state.sandbox_seconds
                    seconds_left = min(seconds_left, unspent / max(self._workers(), 1))
                own = (t for t in pending if t.proposer == proposer.name and not t.question)
                drafting = sum(ticket.operator == "draft" for ticket in own)
                return self._issue(self._freeze(move, proposer.name, drafting, seconds_left, rng))
        return None

    def spent(self, pending: int = 0) -> str | None:
        """The budget that is used up, if that of nodes or of sandbox time is."""
        state, settings = self._state, self._state.settings
        if len(state.population.nodes) + pending >= (settings.evals or math.inf):
            return "nodes"
        return "sandbox time" if state.sandbox_seconds >= (settings.sandbox_budget or math.inf) else None

    def _choose(self, proposer: Proposer, pending: Collection[Move], rng: Random) -> Move | None:
        """A move like one that was lately dropped is made only if there is no other."""
        strategy, backoff = self._state.strategy, self._state.arms[proposer.name].backoff

        def accepts(operator: Operator, parents: Sequence[Node]) -> bool:
            avoided = backoff.avoids(operator, [parent.id for parent in parents])
            return not avoided and proposer.accepts(operator, parents)

        move = strategy.ask(accepts, pending, rng)
        return strategy.ask(proposer.accepts, pending, rng) if backoff.failing and not move else move

    def _has_room(self, proposer: str, flights: Collection[Flight]) -> bool:
        """Aim at a little more work in flight than the sandboxes can take, so that none waits.

        A proposer that is late with its answers leaves its room to the others, but gets no more itself.
        """
        settings, workers = self._state.settings, self._workers()
        if settings.in_flight or (workers == 1 and not settings.timed):
            return len(flights) < (settings.in_flight or 1)
        now, load = time.monotonic(), 0.0
        for flight in flights:
            name = flight.ticket.proposer
            load += self._state.arms[name].duty(
                0 if flight.program or name == proposer else now - flight.began
            )
        return load < 1.15 * workers + 0.3

    def _may_ask(self, proposer: Proposer, flights: Collection[Flight], seconds_left: float) -> bool:
        arm = self._state.arms[proposer.name]
        own = [flight for flight in flights if flight.ticket.proposer == proposer.name]
        awaited = sum(flight.program is None for flight in own)
        if awaited >= proposer.concurrency or not arm.backoff.allows(awaited):
            return False
        if not self._has_room(proposer.name, flights):
            return False
        if proposer.name == "tuner":
            # It costs so little that it would crowd out the ideas which it needs something to work on.
            nodes = len(self._state.population.nodes)
            return nodes >= TUNER_WAITS and arm.nodes + len(own) < self._state.settings.tuner_share * nodes
        # No tokens go to a reply that would come too late to be judged.
        return proposer.name in FREE or (arm.thinking or 0) + (arm.running or 0) < seconds_left

    def _freeze(self, move: Move, proposer: str, drafting: int, seconds_left: float, rng: Random) -> Ticket:
        population, settings = self._state.population, self._state.settings
        recalls = settings.recall and move.sees == "memory"
        contends = move.operator == "improve" and not move.question and move.sees != "code"
        return Ticket(
            **dict(move),
            id=0,
            proposer=proposer,
            brief=self._brief,
            cards=tuple(node.id for node in memory.cards(population, move, settings.cards))
            if recalls
            else (),
            board=memory.board(population, move) if recalls and settings.board else Board(),
            drafts=self._state.arms[proposer].drafts + drafting,
            seconds_left=None if math.isinf(seconds_left) else round(seconds_left),
            seed=rng.getrandbits(31),
            forecast=contends and (settings.forecast or settings.skip_below is not None),
        )

    def _issue(self, ticket: Ticket) -> Ticket:
        self._last += 1
        ticket = ticket.model_copy(update={"id": self._last})
        self._state.journal.add_move(ticket)
        return ticket
