"""Steady-state evolution: like hill climbing, but with a choice of parents, Crossover and fresh drafts."""

import math
from collections.abc import Sequence
from random import Random

from openmle_evo.population import Population
from openmle_evo.records.move import Move
from openmle_evo.records.node import Node
from openmle_evo.settings.policy import Policy
from openmle_evo.strategies.base import Accepts
from openmle_evo.strategies.greedy import Greedy

SHORTFALL_WEIGHT = 4.0
"""Against a clear leader: at the default temperature, a tenth more error leaves a fifth of the chance."""
WORST_MATE = 0.25
"""The largest `Population.shortfall` of a parent of a Crossover."""
GENERATIONS = 4


class Evo(Greedy):
    """Draws parents from the elite by score, gain and novelty, for Improve or Crossover."""

    def __init__(
        self,
        population: Population,
        drafts: int = 5,
        policy: Policy | None = None,
        uncounted: str | None = None,
    ) -> None:
        super().__init__(population, drafts, uncounted)
        self.policy = policy or Policy()
        self.fresh_drafts = self.policy.fresh_drafts

    def _build(self, accepts: Accepts, rng: Random) -> Move | None:
        elite = self.population.elite()
        good = [node for node in elite if self.population.shortfall(node) <= WORST_MATE]
        mates = [node for node in good if accepts("crossover", [node])] if self.policy.crossover else []
        if len(mates) > 1 and rng.random() < self.policy.crossover_share:
            first = self._select(mates, rng)
            # A node has nothing to give to its own descendant of the same family.
            others = [node for node in mates if node.family != first.family or not self._in_line(node, first)]
            if others and accepts("crossover", [first, second := self._select(others, rng, unlike=first)]):
                return Move(operator="crossover", parents=(first.id, second.id))
        if parents := [node for node in elite if accepts("improve", [node])]:
            return Move(operator="improve", parents=(self._select(parents, rng).id,))
        return None

    def _select(self, ranked: Sequence[Node], rng: Random, unlike: Node | None = None) -> Node:
        """Draw a parent by softmax over score, gain and novelty. Score enters by rank, against outliers."""
        gains = [max(node.gain or 0.0, 0.0) for node in ranked]
        policy, weights = self.policy, []
        for rank, (node, gain) in enumerate(zip(ranked, gains, strict=True)):
            novelty = 1 / math.sqrt(self.population.families[node.family].tried)
            utility = 1 - rank / len(ranked) + policy.gain_weight * gain / (max(gains) or 1)
            utility += policy.novelty_weight * novelty - SHORTFALL_WEIGHT * self.population.shortfall(node)
            if unlike:
                utility += policy.distance_weight * self._distance(node, unlike)
            weights.append(math.exp(utility / policy.selection_temperature))
        return rng.choices(ranked, weights)[0]

    def _distance(self, one: Node, other: Node) -> float:
        """From 0 to 1: half for sharing no recent ancestor, half for being of another family."""
        lines = self._line(one), self._line(other)
        kinship = len(lines[0] & lines[1]) / len(lines[0] | lines[1])
        return (1 - kinship + (one.family != other.family)) / 2

    def _in_line(self, one: Node, other: Node) -> bool:
        return one.id in self._line(other) or other.id in self._line(one)

    def _line(self, node: Node) -> set[int]:
        return {node.id, *(ancestor.id for ancestor in self.population.ancestors(node, GENERATIONS))}
