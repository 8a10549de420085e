"""Which move to make next. A strategy does no I/O, and its state follows from the nodes it was told."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Protocol

from openmle_evo.move import Move
from openmle_evo.node import FAILURES, Node, Operator
from openmle_evo.population import Population

Accepts = Callable[[Operator, Sequence[Node]], bool]

DEBUG_CHAIN = 10
FRESH_DRAFTS = 0.1
TEMPERATURE = 0.25


class Strategy(Protocol):
    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        """A move that the proposer `accepts`, given those still `pending`; or None, to wait."""

    def tell(self, node: Node) -> None:
        """Called once for each node, after it has joined the population."""


class Evo:
    """Steady-state evolution: drafts first, repairs at once, and otherwise Improve or Crossover."""

    def __init__(self, population: Population, drafts: int = 5, crossover: bool = True) -> None:
        self.population = population
        self.drafts = drafts
        self.crossover = crossover
        self._drafted = 0
        self._broken: deque[Node] = deque(maxlen=64)

    def tell(self, node: Node) -> None:
        self._drafted += node.operator == "draft"
        if node.operator == "debug":
            self._broken = deque((n for n in self._broken if n.id not in node.parents), self._broken.maxlen)
        if self._worth_mending(node):
            self._broken.append(node)

    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        mending = {move.parents[0] for move in pending if move.operator == "debug"}
        for node in self._broken:
            if node.id not in mending and accepts("debug", [node]):
                return Move(operator="debug", parents=(node.id,))

        drafting = sum(move.operator == "draft" for move in pending)
        draft = Move(operator="draft") if accepts("draft", []) and drafting < self.drafts else None
        if draft and (self._drafted + drafting < self.drafts or rng.random() < FRESH_DRAFTS):
            return draft

        elite = self.population.elite()
        mates = [node for node in elite if accepts("crossover", [node])] if self.crossover else []
        if len(mates) > 1 and rng.random() < 0.5:
            first = self._select(mates, rng)
            second = self._select([node for node in mates if node is not first], rng, unlike=first)
            if accepts("crossover", [first, second]):
                return Move(operator="crossover", parents=(first.id, second.id))
        if parents := [node for node in elite if accepts("improve", [node])]:
            return Move(operator="improve", parents=(self._select(parents, rng).id,))
        return draft

    def _worth_mending(self, node: Node) -> bool:
        # A bad value from the tuner is cheaper to forget than to mend.
        if node.status not in FAILURES or node.proposer == "tuner":
            return False
        if node.operator != "debug":
            return True
        line = [node, *self.population.ancestors(node, DEBUG_CHAIN - 1)]
        too_long = len(line) == DEBUG_CHAIN and all(step.operator == "debug" for step in line)
        return node.signature != line[1].signature and not too_long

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
