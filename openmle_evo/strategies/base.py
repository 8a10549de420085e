"""The `Strategy` protocol. The package's docstring says how to add a strategy."""

from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Protocol

from openmle_evo.records.move import Answer, Move
from openmle_evo.records.node import Node, Operator

Accepts = Callable[[Operator, Sequence[Node]], bool]
"""Says whether the proposer that will get the move can apply this operator to these parents."""


class Strategy(Protocol):
    """Chooses moves. A resume rebuilds it by replaying `tell` and `hear`, so `ask` must not change it."""

    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        """Return a move that the proposer `accepts`, given those still `pending`, or None to wait."""

    def tell(self, node: Node) -> None:
        """Take in a finished node. Called once for each, after it has joined the population."""

    def hear(self, answer: Answer) -> None:
        """Take in the answer to a move with a `question`. Most strategies ask none."""
        return
