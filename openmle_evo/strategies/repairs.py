"""The failed programs that are worth a Debug."""

from collections import deque
from collections.abc import Collection

from openmle_evo.population import Population
from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Node
from openmle_evo.strategies.base import Accepts

DEBUG_CHAIN = 10


class Repairs:
    def __init__(self, population: Population) -> None:
        self._population = population
        self._broken: deque[Node] = deque(maxlen=64)

    def tell(self, node: Node) -> None:
        if node.operator == "debug":
            self._broken = deque((n for n in self._broken if n.id not in node.parents), self._broken.maxlen)
        if self._worth_mending(node):
            self._broken.append(node)

    def ask(self, accepts: Accepts, pending: Collection[Move]) -> Move | None:
        mending = {move.parents[0] for move in pending if move.operator == "debug"}
        for node in self._broken:
            if node.id not in mending and accepts("debug", [node]):
                return Move(operator="debug", parents=(node.id,))
        return None

    def _worth_mending(self, node: Node) -> bool:
        if node.status not in FAILURES:
            return False
        if node.operator != "debug":
            return True
        line = [node, *self._population.ancestors(node, DEBUG_CHAIN - 1)]
        too_long = len(line) == DEBUG_CHAIN and all(step.operator == "debug" for step in line)
        return node.signature != line[1].signature and not too_long
