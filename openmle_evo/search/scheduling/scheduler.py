"""Decide whether to start another move now, and which proposer gets it. The strategy chooses the move."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from random import Random

from openmle_evo.records.context import Proposer, Starter, Traits, traits_of
from openmle_evo.records.move import Move, MoveRecord
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.search import static_checks
from openmle_evo.search.clock import Clock
from openmle_evo.search.fold_runner import Candidate
from openmle_evo.search.judge import freeze
from openmle_evo.search.state import SearchState

FIRST_NODES = 10
"""A proposer with a `max_share` gets no move until the run has this many nodes."""
TRIES = 3
"""How often a cancelled program or a first program is started, if its moves keep being dropped."""
BACKLOG = 10.0
"""Nothing is asked while paid programs await a worker for this many seconds beyond two replies' time."""
SLOW_REPLY = 1.0
"""A model that answers faster than this loses nothing by waiting for room."""
BASELINES = 12
"""The most drafts of a proposer that works `when_idle`."""
LATE = 1e9
"""Added to the priority of a move that only fills idle workers."""


@dataclass
class PendingMove:
    """A move that has been started and is not yet a node. `program` is None while the proposer works."""

    move: MoveRecord
    traits: Traits
    began: float
    program: Program | None = None
    candidate: Candidate | None = None

    @property
    def summary(self) -> str:
        """Say what it is trying, for other moves to see."""
        move, program = self.move, self.program
        parents = " of #" + " and #".join(map(str, move.parents)) if move.parents else ""
        return f"#{move.id} {move.operator}{parents}: {program.plan if program else 'still being written'}"


class Scheduler:
    """Hands out moves: cancelled programs first, then the `Starter`s' programs, then the strategy's moves."""

    def __init__(
        self,
        state: SearchState,
        proposers: Sequence[Proposer],
        brief: int,
        workers: Callable[[], float],
        clock: Clock,
        errors: Callable[[int], str],
    ) -> None:
        self._state, self._proposers = state, proposers
        self._workers, self._clock, self._errors = workers, clock, errors
        self._unrepairable = {one.name for one in proposers if not traits_of(one).repairable}
        self._paid = {one.name for one in proposers if traits_of(one).costs_tokens}
        self.refresh(brief)
        self._tries: Counter[str] = Counter()
        self.short_of_time = False
        """Whether the last `ask` passed over a proposer because its reply would come too late."""

    def refresh(self, brief: int) -> None:
        """Give later moves this brief, and look again at the `Starter`s' programs."""
        self._brief = brief
        self._first_programs = [
            (one.name, number, static_checks.inspect(code).digest)
            for one in self._proposers
            if isinstance(one, Starter)
            for number, code in enumerate(one.first_programs)
        ]

    def ask(self, pending: Collection[PendingMove], seconds_left: float, grace: float) -> MoveRecord | None:
        """Return the next move, already journalled, or None if none should start now.

        A model's move on a new incumbent may also use the `grace` that follows `seconds_left`.
        """
        if self.spent(len(pending)):
            return None
        if seconds_left <= 0:
            return None if self.solved else self._new_move(pending, seconds_left, grace)
        if redo := self._redo(pending):
            return redo
        if first := self._next_first_program(pending):
            name, number, digest = first
            if not self._has_room(name, pending):
                return None
            self._tries[digest] += 1
            # Under a refinement strategy, each script begins a chain of its own.
            return self._state.issue(
                MoveRecord(
                    operator="draft", chain=-number, id=0, proposer=name, brief=self._brief, drafts=number
                )
            )
        if self.solved:
            return None
        return self._new_move(pending, seconds_left, grace) or self._baseline(pending)

    @property
    def solved(self) -> bool:
        """Whether to stop at a perfect score. A run that was asked for a number of nodes makes them all."""
        return self._state.population.solved and not self._state.settings.evals

    def priority(self, pending: PendingMove) -> float:
        """Place a program in the workers' queue: a paid idea for the incumbent first, and filler last."""
        move, best = pending.move, self._state.population.incumbent
        if pending.traits.costs_tokens and best and best.id in move.parents:
            return move.id / LATE
        return move.id + LATE * bool(pending.traits.max_share and self._paid)

    def spent(self, pending: int = 0) -> str | None:
        """Name the budget that is used up, if that of nodes or of sandbox time is."""
        state, settings = self._state, self._state.settings
        if len(state.population.nodes) + pending >= (settings.evals or math.inf):
            return "nodes"
        return "sandbox time" if state.sandbox_seconds >= (settings.sandbox_budget or math.inf) else None

    def _redo(self, pending: Collection[PendingMove]) -> MoveRecord | None:
        """Run a cancelled program again. It is paid for, so it does not wait behind awaited replies."""
        state = self._state
        running = [one for one in pending if one.program or one.move.redo]
        for digest, node in state.cancelled.items():
            waiting = digest not in state.digests and all(one.move.redo != node.id for one in pending)
            if waiting and self._tries[digest] < TRIES and self._has_room(node.proposer, running):
                self._tries[digest] += 1
                return state.issue(state.journal.move(node.id).model_copy(update={"redo": node.id}))
        return None

    def _next_first_program(self, pending: Collection[PendingMove]) -> tuple[str, int, str] | None:
        """Find the proposer, number and digest of a `Starter`'s program that is still to be run."""
        for name, number, digest in self._first_programs:
            asked = any((one.move.proposer, one.move.drafts) == (name, number) for one in pending)
            known = digest in self._state.digests or digest in self._state.cancelled
            if not (asked or known) and self._tries[digest] < TRIES:
                return name, number, digest
        return None

    def _baseline(self, pending: Collection[PendingMove]) -> MoveRecord | None:
        """Ask for a draft if a worker has nothing to run until a model answers."""
        state, awaited = self._state, [one for one in pending if one.traits.costs_tokens and not one.program]
        proposer = next((one for one in self._proposers if traits_of(one).when_idle), None)
        if not (proposer and awaited) or len(pending) - len(awaited) >= self._workers():
            return None
        stats = state.proposer_stats[proposer.name]
        drafts = stats.drafts + sum(one.traits.when_idle for one in pending)
        is_slow = time.monotonic() - min(one.began for one in awaited) > SLOW_REPLY
        if drafts >= BASELINES or stats.backoff.empty_streak or stats.backoff.failing or not is_slow:
            return None
        return freeze(state, Move(operator="draft"), proposer.name, self._brief, drafts, state.settings.seed)

    def _new_move(
        self, pending: Collection[PendingMove], seconds_left: float, grace: float
    ) -> MoveRecord | None:
        """Offer a move to each proposer that may be asked, the most promising first."""
        state, settings, stats = self._state, self._state.settings, self._state.proposer_stats
        # Seeded by the move's id, so that a resume draws what an uninterrupted run would.
        rng = Random(f"{settings.seed} {state.last_move + 1} {settings.repeat or ''}".strip())
        moves = [one.move for one in pending if not one.traits.when_idle]
        available = [one for one in self._proposers if self._may_ask(one, pending)]
        queued = (
            sum(self._seconds_to_run(one) for one in pending if one.traits.costs_tokens) / self._workers()
        )
        self.short_of_time = not all(self._is_in_time(one, seconds_left) for one in available)
        ready = [one for one in available if self._is_in_time(one, seconds_left + grace)]
        ready.sort(key=lambda one: -stats[one.name].sample_value(rng) if settings.bandit else rng.random())
        # A move holds its room while it waits out an error, so the other proposers go first.
        now = self._clock.elapsed
        ready.sort(key=lambda one: stats[one.name].backoff.is_waiting(now))
        for proposer in ready:
            paid = traits_of(proposer).costs_tokens
            move = self._for_new_best(proposer, pending)
            left = seconds_left + (grace if move else 0)
            if (
                not move
                and self._is_in_time(proposer, seconds_left, queued)
                and self._has_room(proposer.name, pending)
            ):
                move = self._choose(proposer, moves, rng)
            if not move or (paid and self._is_crowded(move, pending)):
                continue
            if settings.sandbox_budget:
                unspent = settings.sandbox_budget - state.sandbox_seconds
                left = min(left, unspent / max(self._workers(), 1))
            if paid:  # What will be left when its reply comes.
                left -= stats[proposer.name].proposing_seconds or 0
            own = (other for other in moves if other.proposer == proposer.name and not other.question)
            shown = [
                one for one in pending if not (settings.private or one.traits.instant or one.move.question)
            ]
            return freeze(
                state,
                move,
                proposer.name,
                self._brief,
                drafts=stats[proposer.name].drafts + sum(other.operator == "draft" for other in own),
                seed=rng.getrandbits(31),
                seconds_left=None if math.isinf(left) else round(left),
                running=[one.summary for one in shown] if paid else (),
                errors=[self._errors(parent) for parent in move.parents] if paid else (),
            )
        return None

    def _for_new_best(self, proposer: Proposer, pending: Collection[PendingMove]) -> Move | None:
        """Ask a model to improve a new incumbent at once, however busy the workers are."""
        population, settings = self._state.population, self._state.settings
        best, stats = population.incumbent, self._state.proposer_stats[proposer.name]
        if not (best and traits_of(proposer).costs_tokens and settings.timed and settings.strategy == "evo"):
            return None
        if settings.in_flight or stats.backoff.failing or (stats.proposing_seconds or math.inf) < SLOW_REPLY:
            return None
        asked = any(one.traits.costs_tokens and best.id in one.move.parents for one in pending)
        answered = any(child.proposer in self._paid for child in population.children[best.id])
        # A model's first drafts come before any work on another proposer's.
        early = best.proposer not in self._paid and not stats.nodes
        if asked or answered or early or not proposer.accepts("improve", [best]):
            return None
        return Move(operator="improve", parents=(best.id,))

    def _is_crowded(self, move: Move, pending: Collection[PendingMove]) -> bool:
        """Whether enough paid moves on this parent await their scores. One more would know nothing new."""
        if not move.parents or self._state.settings.in_flight or self._state.settings.refines:
            return False
        alike = sum(one.traits.costs_tokens and one.move.parents[:1] == move.parents[:1] for one in pending)
        return alike >= 1 + 2 * self._workers()

    def _choose(self, proposer: Proposer, pending: Collection[Move], rng: Random) -> Move | None:
        """Ask the strategy for a move that the proposer accepts, and if possible none like a dropped one."""
        strategy, backoff = self._state.strategy, self._state.proposer_stats[proposer.name].backoff

        def accepts(operator: Operator, parents: Sequence[Node]) -> bool:
            hopeless = operator == "debug" and any(one.proposer in self._unrepairable for one in parents)
            return not hopeless and proposer.accepts(operator, parents)

        def prefers(operator: Operator, parents: Sequence[Node]) -> bool:
            return not backoff.avoids(operator, [one.id for one in parents]) and accepts(operator, parents)

        move = strategy.ask(prefers, pending, rng)
        return strategy.ask(accepts, pending, rng) if backoff.failing and not move else move

    def _may_ask(self, proposer: Proposer, pending: Collection[PendingMove]) -> bool:
        """Check the proposer's concurrency, its backoff and its `max_share`."""
        state, stats = self._state, self._state.proposer_stats[proposer.name]
        own = [one for one in pending if one.move.proposer == proposer.name]
        awaited = sum(one.program is None for one in own)
        if awaited >= proposer.concurrency or not stats.backoff.allows(awaited):
            return False
        share, nodes = traits_of(proposer).max_share, len(state.population.nodes)
        if traits_of(proposer).when_idle or (pending and stats.backoff.resting):
            return False
        if share is None:
            return True
        if nodes < FIRST_NODES or stats.nodes + len(own) >= share * nodes:
            return False
        seconds = stats.seconds + sum(map(self._seconds_to_run, own))
        return not state.settings.timed or seconds <= share * stats.promise * state.sandbox_seconds

    def _is_in_time(self, proposer: Proposer, seconds_left: float, queued: float = 0) -> bool:
        """Check that a reply could be scored in time, after the `queued` seconds, so no tokens are wasted."""
        traits, stats = traits_of(proposer), self._state.proposer_stats[proposer.name]
        if traits.instant or traits.max_share is not None:
            return seconds_left > 0
        return max(stats.proposing_seconds or 0, queued) + (stats.running_seconds or 0) < seconds_left

    def _has_room(self, proposer: str, pending: Collection[PendingMove]) -> bool:
        """Check the queue: by the time that this proposer answers, the workers should be running out of work.

        A proposer that is late with its answers leaves its room to the others, but gets no more itself.
        """
        settings, workers, stats = self._state.settings, self._workers(), self._state.proposer_stats
        if settings.in_flight or (workers == 1 and not settings.timed):
            return len(pending) < (settings.in_flight or 1)
        now, load, wait = time.monotonic(), 0.0, stats[proposer].proposing_seconds or 0
        for one in pending:
            if self._paid and one.traits.max_share is not None and one.move.proposer != proposer:
                continue  # It gives way.
            own = stats[one.move.proposer]
            waited = 0 if one.program or one.move.proposer == proposer else now - one.began
            if own.running_seconds is None or own.proposing_seconds is None:
                load += 1 / (1 + waited)
            else:  # The share of a worker that it takes, until an answer could follow it.
                seconds = max(self._seconds_to_run(one), 0.01)
                load += seconds / (seconds + (wait if one.program else max(own.proposing_seconds, waited)))
        backlog = sum(self._seconds_to_run(one) for one in pending if one.program and one.traits.costs_tokens)
        return load < 1.15 * workers + 0.3 and (
            len(pending) <= workers or backlog <= workers * (2 * wait + BACKLOG)
        )

    def _seconds_to_run(self, pending: PendingMove) -> float:
        """Estimate a move's sandbox time: its proposer's usual, or its parents' if those took longer."""
        nodes = self._state.population.nodes
        parents = (
            nodes[id].seconds - nodes[id].times.prepare
            for id in pending.move.parents
            if nodes[id].score is not None
        )
        return max([self._state.proposer_stats[pending.move.proposer].running_seconds or 0.0, *parents])
