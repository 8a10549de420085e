"""Repeated sampling: independent drafts only. This is the baseline for every other strategy."""

from collections.abc import Collection
from random import Random

from openmle_evo.records.move import Move
from openmle_evo.records.node import Node
from openmle_evo.strategies.base import Accepts, Strategy


class Sample(Strategy):
    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        return Move(operator="draft", sees="code") if accepts("draft", []) else None

    def tell(self, node: Node) -> None:
        pass
