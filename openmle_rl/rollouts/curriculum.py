"""Choose the next move to learn from, and the scale on which a task's programs are rewarded."""

import statistics
from collections.abc import Iterable, Sequence
from random import Random
from typing import TYPE_CHECKING

from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Node, Operator
from openmle_rl.rollouts.rewards import Bounds, Outcome, Scale, reward

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

MIX: dict[Operator, float] = {"draft": 0.50, "improve": 0.17, "debug": 0.17, "crossover": 0.16}
PARENTS: dict[Operator, int] = {"draft": 0, "improve": 1, "debug": 1, "crossover": 2}


def scale(pool: "TaskPool", nodes: Iterable[Node], adaptive: bool = True) -> Scale:
    """Return the reward scale: between the bounds of these nodes if `adaptive`, or else by skill."""
    if not adaptive:
        return lambda node: (pool.skill(node) + 1) / 2
    fitness = pool.population.fitness
    bounds = Bounds.of(fitness(node) for node in nodes if node.score is not None)
    return lambda node: bounds.place(fitness(node))


def draw(pool: "TaskPool", operator: Operator, random: Random) -> Move | None:
    """Sample parents for a move. None if the pool has too few for this operator."""
    nodes = [node for _, node in sorted(pool.population.nodes.items())]
    eligible = [
        node for node in nodes if (node.status in FAILURES if operator == "debug" else node.score is not None)
    ]
    if len(eligible) < PARENTS[operator]:
        return None
    weights = dict(zip((node.id for node in eligible), _sample_values(pool, eligible), strict=True))
    parents = []
    for _ in range(PARENTS[operator]):
        parents += random.choices(list(weights), list(weights.values()))
        del weights[parents[-1]]
    return Move(operator=operator, parents=tuple(parents))


def _sample_values(pool: "TaskPool", nodes: Sequence[Node]) -> list[float]:
    """Weigh parents by reward, variance of their children's rewards and few visits, each from 0 to 1."""
    population = pool.population
    place = scale(pool, population.nodes.values())

    def earned(child: Node, parent: Node) -> float:
        """Estimate a reward from the journal, which has scores but no predictions."""
        gains = child.gain is None or child.gain > 0
        return reward(
            Outcome(pool.original(child), (parent,), gains=gains and child.status != "duplicate"), place
        )

    children = [population.children[node.id] for node in nodes]
    spreads = [
        statistics.pvariance([earned(child, node) for child in own] or [0.0])
        for node, own in zip(nodes, children, strict=True)
    ]
    widest, busiest = max(spreads, default=0) or 1, max(map(len, children), default=0) + 1
    return [
        (0 if node.score is None else place(node)) + spread / widest + 1 - len(own) / busiest
        for node, spread, own in zip(nodes, spreads, children, strict=True)
    ]
