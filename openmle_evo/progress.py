"""The lines that tell a waiting user how a run is going."""

from collections import Counter
from collections.abc import Callable, Sequence

from openmle_evo.clock import Clock, duration
from openmle_evo.context import Brief
from openmle_evo.node import Node
from openmle_evo.state import State

QUIET = 60.0


class Progress:
    def __init__(self, state: State, clock: Clock, say: Callable[[str], None]) -> None:
        self._state, self._clock, self._say = state, clock, say
        self._spoke = clock.elapsed

    def begin(self, brief: Brief, sealed: int, workers: int, proposers: Sequence[str]) -> None:
        self._say(
            f"Searching with {', '.join(proposers)} on {workers} worker(s): {brief.folds} fold(s), "
            f"{sealed:,} rows sealed; an execution gets {brief.environment.cores} core(s), "
            f"{duration(brief.limits.seconds)} and {brief.limits.memory / 1e9:.1f} GB."
        )

    def node(self, node: Node) -> None:
        population = self._state.population
        if node is population.incumbent:
            line = (
                f"node {node.id} ({node.operator}, {node.family}): {population.task.metric} {node.score:.5g}"
            )
        elif self._clock.elapsed - self._spoke > QUIET:
            statuses = Counter(one.status for one in population.nodes.values()).most_common()
            line = (
                f"{len(population.nodes):,} nodes: {', '.join(f'{n:,} {status}' for status, n in statuses)}"
            )
        else:
            return
        self._spoke = self._clock.elapsed
        self._say(f"{duration(self._spoke):>8}  {line}")
