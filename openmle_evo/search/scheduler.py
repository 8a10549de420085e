"""Decide whether to ask for another move now, of which proposer, and freeze what it may know."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from random import Random

from openmle_evo.records.context import Proposer, Starter, Traits, traits_of
from openmle_evo.records.move import Move, MoveRecord
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.search import static_checks
from openmle_evo.search.fold_runner import Candidate
from openmle_evo.search.judge import freeze
from openmle_evo.search.state import SearchState

FIRST_NODES = 10
"""A proposer with a largest share waits for so many."""
TRIES = 3
"""For a program that is at hand, but whose moves the machinery keeps failing."""


@dataclass
class PendingMove:
    """A move that has been asked for and is not yet a node."""

    ticket: MoveRecord
    traits: Traits
    began: float = field(default_factory=time.monotonic)
    program: Program | None = None
    entry: Candidate | None = None


class Scheduler:
    def __init__(
        self, state: SearchState, proposers: Sequence[Proposer], brief: int, workers: Callable[[], float]
    ) -> None:
        self._state, self._proposers, self._brief, self._workers = state, proposers, brief, workers
        self._unrepairable = {one.name for one in proposers if not traits_of(one).repairable}
        self._first_programs = [
            (one.name, number, static_checks.inspect(code).digest)
            for one in proposers
            if isinstance(one, Starter)
            for number, code in enumerate(one.first_programs)
        ]
        self._tries: Counter[str] = Counter()

    def ask(self, flights: Collection[PendingMove], seconds_left: float) -> MoveRecord | None:
        """The next move, already journalled; or None, if none should start now."""
        state, settings = self._state, self._state.settings
        if self.spent(len(flights)):
            return None
        rng = Random(f"{settings.seed} {state.last_move + 1} {settings.repeat or ''}".strip())
        pending = [flight.ticket for flight in flights]
        # A program that is paid for goes first, however many replies are awaited.
        running = [flight for flight in flights if flight.program or flight.ticket.redo]
        for digest, node in state.cancelled.items():
            waiting = digest not in state.digests and all(ticket.redo != node.id for ticket in pending)
            if waiting and self._tries[digest] < TRIES and self._has_room(node.proposer, running):
                self._tries[digest] += 1
                return state.issue(state.journal.move(node.id).model_copy(update={"redo": node.id}))
        for name, number, digest in self._first_programs:
            asked = any((ticket.proposer, ticket.drafts) == (name, number) for ticket in pending)
            if asked or digest in state.digests or digest in state.cancelled or self._tries[digest] == TRIES:
                continue
            if not self._has_room(name, flights):
                return None
            self._tries[digest] += 1
            # Under a refinement strategy, each script begins a chain of its own.
            return state.issue(
                MoveRecord(
                    operator="draft", chain=-number, id=0, proposer=name, brief=self._brief, drafts=number
                )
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
                return freeze(
                    state,
                    move,
                    proposer.name,
                    self._brief,
                    state.arms[proposer.name].drafts + drafting,
                    rng.getrandbits(31),
                    None if math.isinf(seconds_left) else round(seconds_left),
                )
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

        def takes(operator: Operator, parents: Sequence[Node]) -> bool:
            hopeless = operator == "debug" and any(
                parent.proposer in self._unrepairable for parent in parents
            )
            return not hopeless and proposer.accepts(operator, parents)

        def prefers(operator: Operator, parents: Sequence[Node]) -> bool:
            return not backoff.avoids(operator, [parent.id for parent in parents]) and takes(
                operator, parents
            )

        move = strategy.ask(prefers, pending, rng)
        return strategy.ask(takes, pending, rng) if backoff.failing and not move else move

    def _has_room(self, proposer: str, flights: Collection[PendingMove]) -> bool:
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

    def _may_ask(self, proposer: Proposer, flights: Collection[PendingMove], seconds_left: float) -> bool:
        arm = self._state.arms[proposer.name]
        own = [flight for flight in flights if flight.ticket.proposer == proposer.name]
        awaited = sum(flight.program is None for flight in own)
        if awaited >= proposer.concurrency or not arm.backoff.allows(awaited):
            return False
        if not self._has_room(proposer.name, flights):
            return False
        if (share := traits_of(proposer).max_share) is not None:
            nodes = len(self._state.population.nodes)
            return nodes >= FIRST_NODES and arm.nodes + len(own) < share * nodes
        # No tokens go to a reply that would come too late to be judged.
        return traits_of(proposer).instant or (arm.thinking or 0) + (arm.running or 0) < seconds_left
