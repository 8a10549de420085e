"""Report a run's progress: as log lines, and as snapshots for the live view."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from openmle_evo.events import RunSnapshot, announce
from openmle_evo.records.context import Brief
from openmle_evo.records.node import Node
from openmle_evo.search.clock import Clock, duration
from openmle_evo.search.scheduling.scheduler import PendingMove
from openmle_evo.search.state import SearchState
from openmle_evo.workers.groups import Group
from openmle_gym.sandbox.deep_extra import what_is_missing
from openmle_gym.system.digits import score_text
from openmle_gym.system.logs import logger

SNAPSHOT_SECONDS = 0.5
QUIET_SECONDS = 60.0


class Progress:
    """Reports on one run. It keeps running totals, so that a snapshot need not go through the nodes."""

    def __init__(self, state: SearchState, clock: Clock) -> None:
        self._state, self._clock = state, clock
        self._last_line = clock.elapsed
        self._tally: Counter[tuple[str, str]] = Counter()
        self._bests: list[tuple[float, float]] = []
        self._best = ""
        self.pending: Collection[PendingMove] | None = None
        """The loop's pending moves, once there is a loop."""
        for node in state.population.nodes.values():
            self._count(node)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Announce snapshots in the background during the block. Needs a running event loop."""
        reporter = asyncio.create_task(self._report_forever())
        try:
            yield
        finally:
            reporter.cancel()
            announce(self._snapshot(ended=True))

    def begin(self, brief: Brief, sealed: int, groups: Sequence[Group], proposers: Sequence[str]) -> None:
        """Log what the search has to work with."""
        is_open, workers = self._state.journal.folds_open, sum(group.size for group in groups)
        logger.info(
            f"Searching with {', '.join(proposers)} on {workers} worker(s): {'up to ' * is_open}"
            f"{brief.folds} fold(s), {sealed:,} rows sealed, fits of {duration(brief.limits.aim)}; "
            f"an execution gets {brief.environment.cores} core(s), "
            f"{duration(brief.limits.seconds)} and {brief.limits.memory / 1e9:.1f} GB."
        )
        if missing := what_is_missing(brief.task, brief.environment.libraries):
            logger.info(missing)
        journal = self._state.journal
        if brief.environment.gpus:
            logger.info(f"Workers: {'; '.join(str(group.describe()) for group in groups if group.size)}.")
        elif (last := journal.last_move()) and journal.brief(journal.move(last).brief).environment.gpus:
            logger.info("Warning: this run had GPUs and now has none, so its networks will score lower.")

    def node(self, node: Node) -> None:
        """Count a new node, and log it if it is the incumbent."""
        if self._count(node):
            self._line(self._best)

    def _count(self, node: Node) -> bool:
        """Add the node to the totals, and return whether it is a new incumbent."""
        self._tally[node.operator, node.status] += 1
        if node.score is None:
            return False
        task = self._state.population.task
        if self._bests and task.fitness(node.score) <= self._bests[-1][1]:
            return False
        self._bests.append((node.finished, task.fitness(node.score)))
        self._best = (
            f"node {node.id} ({node.operator}, {node.family}): {task.metric} {score_text(node.score)}"
        )
        return True

    async def _report_forever(self) -> None:
        while True:
            snapshot = self._snapshot(ended=False)
            announce(snapshot)
            if self._clock.elapsed - self._last_line > QUIET_SECONDS:
                self._line(_in_words(snapshot))
            await asyncio.sleep(SNAPSHOT_SECONDS)

    def _line(self, text: str) -> None:
        self._last_line = self._clock.elapsed
        logger.info(f"{duration(self._last_line):>8}  {text}")

    def _snapshot(self, ended: bool) -> RunSnapshot:
        state, pending = self._state, self.pending
        prompt, completion, dollars = state.journal.spent()
        budgets = state.settings.budgets | {"budget": self._clock.budget}
        awaited = (
            one.move.proposer for one in pending or () if one.program is None and not one.traits.instant
        )
        return RunSnapshot(
            folder=state.journal.folder,
            task=state.population.task.name,
            phase="starting" if pending is None else "searching" if pending else "building the ensemble",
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
            records=tuple(self._bests),
            best=self._best,
            writing=Counter(awaited),
        )


def _in_words(snapshot: RunSnapshot) -> str:
    statuses: Counter[str] = Counter()
    for (_, status), count in snapshot.tally.items():
        statuses[status] += count
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    parts = [f"{statuses.total():,} nodes: {counts}" if counts else "no node yet"]
    if tokens := snapshot.used["max_tokens"]:
        dollars = snapshot.used["max_dollars"]
        parts.append(f"{tokens:,} tokens" + (f", ${dollars:.2f}" if dollars else ""))
    if budget := snapshot.budgets.get("budget"):
        parts.append(f"{duration(max(budget - snapshot.used['budget'], 0))} left")
    return "; ".join(parts)
