"""What the loop asks of a strategy."""

from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Protocol

from openmle_evo.records.move import Answer, Move
from openmle_evo.records.node import Node, Operator

Accepts = Callable[[Operator, Sequence[Node]], bool]


class Strategy(Protocol):
    """A resume rebuilds one by telling it everything again, so `ask` must change nothing that matters."""

    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        """A move that the proposer `accepts`, given those still `pending`; or None, to wait."""

    def tell(self, node: Node) -> None:
        """Called once for each node, after it has joined the population."""

    def hear(self, answer: Answer) -> None:
        """Called once for each consultation. Most strategies ask for none."""
        return
