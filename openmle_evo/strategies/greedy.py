"""Hill climbing: drafts first, repairs at once, and otherwise Improve on the best program."""

from collections.abc import Collection
from random import Random

from openmle_evo.population import Population
from openmle_evo.records.move import Move
from openmle_evo.records.node import Node
from openmle_evo.strategies.base import Accepts, Strategy
from openmle_evo.strategies.repairs import Repairs


class Greedy(Strategy):
    """Makes `drafts` drafts, then improves the best node. Override `_build` to choose other parents."""

    fresh_drafts = 0.0
    """The share of moves that are drafts, once the first ones are made."""

    def __init__(self, population: Population, drafts: int = 5, uncounted: str | None = None) -> None:
        """`uncounted` names a proposer whose drafts come on top of `drafts`."""
        self.population = population
        self.drafts, self._uncounted = drafts, uncounted
        self._drafted = 0
        self._repairs = Repairs(population)

    def tell(self, node: Node) -> None:
        self._drafted += node.operator == "draft" and node.proposer != self._uncounted
        self._repairs.tell(node)

    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        if repair := self._repairs.ask(accepts, pending):
            return repair
        drafting = sum(move.operator == "draft" for move in pending)
        draft = Move(operator="draft") if accepts("draft", []) and drafting < self.drafts else None
        if draft and (self._drafted + drafting < self.drafts or rng.random() < self.fresh_drafts):
            return draft
        return self._build(accepts, rng) or draft

    def _build(self, accepts: Accepts, rng: Random) -> Move | None:
        """Choose a move that builds on working programs."""
        best = next((node for node in self.population.elite() if accepts("improve", [node])), None)
        return Move(operator="improve", parents=(best.id,)) if best else None
