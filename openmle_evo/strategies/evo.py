"""Steady-state evolution: like hill climbing, but with a choice of parents, Crossover and fresh drafts."""

import math
from collections.abc import Sequence
from random import Random

from openmle_evo.move import Move
from openmle_evo.node import Node
from openmle_evo.population import Population
from openmle_evo.strategies.base import Accepts
from openmle_evo.strategies.greedy import Greedy

TEMPERATURE = 0.25


class Evo(Greedy):
    fresh_drafts = 0.1

    def __init__(self, population: Population, drafts: int = 5, crossover: bool = True) -> None:
        super().__init__(population, drafts)
        self.crossover = crossover

    def _build(self, accepts: Accepts, rng: Random) -> Move | None:
        elite = self.population.elite()
        mates = [node for node in elite if accepts("crossover", [node])] if self.crossover else []
        if len(mates) > 1 and rng.random() < 0.5:
            first = self._select(mates, rng)
            second = self._select([node for node in mates if node is not first], rng, unlike=first)
            if accepts("crossover", [first, second]):
                return Move(operator="crossover", parents=(first.id, second.id))
        if parents := [node for node in elite if accepts("improve", [node])]:
            return Move(operator="improve", parents=(self._select(parents, rng).id,))
        return None

    def _select(self, ranked: Sequence[Node], rng: Random, unlike: Node | None = None) -> Node:
        """Softmax over score, gain and novelty. Score enters by rank, so that no outlier flattens it."""
        gains = [max(node.gain or 0.0, 0.0) for node in ranked]
        weights = []
        for rank, (node, gain) in enumerate(zip(ranked, gains, strict=True)):
            novelty = 1 / math.sqrt(self.population.families[node.family].tried)
            utility = 1 - rank / len(ranked) + 0.4 * gain / (max(gains) or 1) + 0.25 * novelty
            if unlike:
                utility += 0.5 * self._distance(node, unlike)
            weights.append(math.exp(utility / TEMPERATURE))
        return rng.choices(ranked, weights)[0]

    def _distance(self, one: Node, other: Node) -> float:
        """From 0 to 1: half for sharing no recent ancestor, half for being of another family."""
        lines = [{node.id, *(n.id for n in self.population.ancestors(node, 4))} for node in (one, other)]
        kinship = len(lines[0] & lines[1]) / len(lines[0] | lines[1])
        return (1 - kinship + (one.family != other.family)) / 2
