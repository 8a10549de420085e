"""Searches whose answers are known. A program is a row of bits, and any `Strategy` can be driven over them."""

from dataclasses import dataclass
from random import Random
from statistics import fmean

from openmle_evo.population import Population
from openmle_evo.records.move import Move
from openmle_evo.records.node import Node
from openmle_evo.strategies.base import Strategy
from tests.evo.nodes import TASK

EVALS = 560
SLOTS = 8
FITNESS = TASK.model_copy(update={"higher_is_better": True})


@dataclass(frozen=True)
class Components:
    """Fitness is the share of 48 bits that are set (the test bed of OpenMLE, Yang et al. 2026)."""

    hit: float
    breaks: float
    fix: float
    size = 48

    def draft(self, rng):
        return sum(1 << place for place in range(self.size) if rng.random() < 0.05)

    def improve(self, bits, rng):
        """The child, and whether it works."""
        if rng.random() >= self.hit or bits.bit_count() == self.size:
            return bits, True
        missing = [place for place in range(self.size) if not bits >> place & 1]
        return bits | 1 << rng.choice(missing), rng.random() >= self.breaks

    def fitness(self, bits):
        return bits.bit_count() / self.size


class Valleys:
    """Twelve pairs of bits. A pair is worth 1 if both are set, a half if neither is, and nothing in between.

    A draft has each pair one way or the other, so every single edit of it is worse.
    """

    size = 24

    def draft(self, rng):
        return sum(0b11 << place for place in range(0, self.size, 2) if rng.random() < 0.1)

    def improve(self, bits, rng):
        return bits ^ 1 << rng.randrange(self.size), True

    def fitness(self, bits):
        return fmean((0.5, 0, 0, 1)[bits >> place & 0b11] for place in range(0, self.size, 2))


BASE, TRAINED = Components(0.18, 0.35, 0.40), Components(0.34, 0.12, 0.85)
PUBLISHED = {(BASE, False): 0.377, (BASE, True): 0.619, (TRAINED, False): 0.656, (TRAINED, True): 0.890}


class Slots(Strategy):
    """The policy behind the published figures: eight programs, each replaced by its child unless that is worse."""

    def __init__(self, population, crossover):
        self.crossover, self.slots = crossover, []

    def ask(self, accepts, pending, rng):
        if len(self.slots) < SLOTS:
            return Move(operator="draft")
        node = rng.choice(self.slots)
        if node.score is None:
            return Move(operator="debug", parents=(node.id,))
        others = [other for other in self.slots if other is not node and other.score is not None]
        if self.crossover and others and rng.random() < 0.5:
            mate = max(rng.choices(others, k=2), key=lambda other: other.score)
            return Move(operator="crossover", parents=(node.id, mate.id))
        return Move(operator="improve", parents=(node.id,))

    def tell(self, node):
        if not node.parents:
            self.slots.append(node)
            return
        place = [slot.id for slot in self.slots].index(node.parents[0])
        if node.score is None or node.score >= (self.slots[place].score or 0):
            self.slots[place] = node


def search(make, landscape, seed, evals=EVALS):
    """The population that the strategy `make(population)` leaves.

    As in the real loop, a repeated program gets no score; but the published policy scored it again.
    """
    rng, population, programs, scored = Random(seed), Population(FITNESS), {}, set()
    strategy = make(population)
    for id in range(1, evals + 1):
        move = strategy.ask(lambda *_: True, (), rng)
        programs[id], works = _operate(landscape, move.operator, [programs[p] for p in move.parents], rng)
        status = "error" if not works else "duplicate" if programs[id] in scored else "ok"
        score = landscape.fitness(programs[id]) if status == "ok" else None
        if status == "ok" and not isinstance(strategy, Slots):
            scored.add(programs[id])
        node = Node(
            id=id,
            operator=move.operator,
            parents=move.parents,
            status=status,
            score=score,
            gain=None if score is None else population.gain(score, move.parents),
            family="" if isinstance(strategy, Slots) else "bits",
            signature="" if works else "broken",
        )
        population.add(node)
        strategy.tell(node)
    return population


def mean_best(make, landscape, seeds):
    return fmean(search(make, landscape, seed).incumbent.score for seed in range(seeds))


def _operate(landscape, operator, parents, rng):
    match operator:
        case "draft":
            return landscape.draft(rng), True
        case "improve":
            return landscape.improve(parents[0], rng)
        case "debug":
            return parents[0], rng.random() < landscape.fix
        case "crossover":
            mask = rng.getrandbits(landscape.size)
            return parents[0] & mask | parents[1] & ~mask, True
