"""Tell a waiting user how a run is going: in lines, and in glances for a live view."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from openmle_evo.events import RunSnapshot, announce
from openmle_evo.records.context import Brief
from openmle_evo.records.node import Node
from openmle_evo.search.clock import Clock, duration
from openmle_evo.search.scheduler import PendingMove
from openmle_evo.search.state import SearchState
from openmle_gym.system.logs import logger

BEAT = 0.5
QUIET = 60.0


class Progress:
    """Keeps running totals, so that a glance does not go through the nodes."""

    def __init__(self, state: SearchState, clock: Clock) -> None:
        self._state, self._clock = state, clock
        self._spoke = clock.elapsed
        self._tally: Counter[tuple[str, str]] = Counter()
        self._records: list[tuple[float, float]] = []
        self._best = ""
        self.flights: Collection[PendingMove] | None = None
        """A view of the loop's, once there is one."""
        for node in state.population.nodes.values():
            self._count(node)

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Needs a running event loop."""
        heart = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            heart.cancel()
            announce(self._glance(ended=True))

    def begin(self, brief: Brief, sealed: int, workers: int, proposers: Sequence[str]) -> None:
        logger.info(
            f"Searching with {', '.join(proposers)} on {workers} worker(s): {brief.folds} fold(s), "
            f"{sealed:,} rows sealed; an execution gets {brief.environment.cores} core(s), "
            f"{duration(brief.limits.seconds)} and {brief.limits.memory / 1e9:.1f} GB."
        )

    def node(self, node: Node) -> None:
        if self._count(node):
            self._line(self._best)

    def _count(self, node: Node) -> bool:
        """Whether it is a new best."""
        self._tally[node.operator, node.status] += 1
        if node.score is None:
            return False
        task = self._state.population.task
        if self._records and task.fitness(node.score) <= self._records[-1][1]:
            return False
        self._records.append((node.finished, task.fitness(node.score)))
        self._best = f"node {node.id} ({node.operator}, {node.family}): {task.metric} {node.score:.5g}"
        return True

    async def _beat(self) -> None:
        while True:
            glance = self._glance(ended=False)
            announce(glance)
            if self._clock.elapsed - self._spoke > QUIET:
                self._line(_in_words(glance))
            await asyncio.sleep(BEAT)

    def _line(self, text: str) -> None:
        self._spoke = self._clock.elapsed
        logger.info(f"{duration(self._spoke):>8}  {text}")

    def _glance(self, ended: bool) -> RunSnapshot:
        state, flights = self._state, self.flights
        prompt, completion, dollars = state.journal.spent()
        budgets = state.settings.budgets | {"budget": self._clock.budget}
        awaited = (
            flight.ticket.proposer
            for flight in flights or ()
            if flight.program is None and not flight.traits.instant
        )
        return RunSnapshot(
            folder=state.journal.folder,
            task=state.population.task.name,
            phase="starting" if flights is None else "searching" if flights else "building the ensemble",
            ended=ended,
            used={
                "budget": self._clock.elapsed,
                "evals": len(state.population.nodes),
                "sandbox_budget": state.sandbox_seconds,
                "max_tokens": prompt + completion,
                "max_dollars": dollars,
            },
            budgets={name: limit for name, limit in budgets.items() if limit},
            tally=dict(self._tally),
            records=tuple(self._records),
            best=self._best,
            writing=Counter(awaited),
        )


def _in_words(glance: RunSnapshot) -> str:
    statuses: Counter[str] = Counter()
    for (_, status), count in glance.tally.items():
        statuses[status] += count
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    parts = [f"{statuses.total():,} nodes: {counts}" if counts else "no node yet"]
    if tokens := glance.used["max_tokens"]:
        dollars = glance.used["max_dollars"]
        parts.append(f"{tokens:,} tokens" + (f", ${dollars:.2f}" if dollars else ""))
    if budget := glance.budgets.get("budget"):
        parts.append(f"{duration(max(budget - glance.used['budget'], 0))} left")
    return "; ".join(parts)
