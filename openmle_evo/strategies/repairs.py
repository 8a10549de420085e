"""Choose which failed program to Debug next."""

from collections import deque
from collections.abc import Collection

from openmle_evo.population import Population
from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Node
from openmle_evo.strategies.base import Accepts

LONGEST_DEBUG_CHAIN = 10


class Repairs:
    """A queue of failed nodes, oldest first. Each gets one Debug."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._failed: deque[Node] = deque(maxlen=64)

    def tell(self, node: Node) -> None:
        if node.operator == "debug":
            self._failed = deque((n for n in self._failed if n.id not in node.parents), self._failed.maxlen)
        if self._worth_repairing(node):
            self._failed.append(node)

    def ask(self, accepts: Accepts, pending: Collection[Move]) -> Move | None:
        repairing = {move.parents[0] for move in pending if move.operator == "debug"}
        for node in self._failed:
            if node.id not in repairing and accepts("debug", [node]):
                return Move(operator="debug", parents=(node.id,))
        return None

    def _worth_repairing(self, node: Node) -> bool:
        """A failed Debug is retried only if its error is new, and its chain of Debugs is not too long."""
        if node.status not in FAILURES:
            return False
        if node.operator != "debug":
            return True
        line = [node, *self._population.ancestors(node, LONGEST_DEBUG_CHAIN - 1)]
        too_long = len(line) == LONGEST_DEBUG_CHAIN and all(step.operator == "debug" for step in line)
        return node.signature != line[1].signature and not too_long
