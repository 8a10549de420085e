"""Which move to learn from next, and the scale on which an arena's programs are rewarded."""

import statistics
from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING

from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Node, Operator
from openmle_rl.rollouts.rewards import Bounds, Scale, reward

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

MIX: dict[Operator, float] = {"draft": 0.50, "improve": 0.17, "debug": 0.17, "crossover": 0.16}
PARENTS: dict[Operator, int] = {"draft": 0, "improve": 1, "debug": 1, "crossover": 2}


def scale(arena: "TaskPool", adaptive: bool = True) -> Scale:
    """Between the bounds of all that the arena holds now; or else fixed, by skill."""
    if not adaptive:
        return lambda node: (arena.skill(node) + 1) / 2
    population = arena.population
    bounds = Bounds.of(
        population.fitness(node) for node in population.nodes.values() if node.score is not None
    )
    return lambda node: bounds.place(population.fitness(node))


def draw(arena: "TaskPool", operator: Operator, random: Random) -> Move | None:
    """None if the arena has no parents for this operator yet."""
    nodes = [node for _, node in sorted(arena.population.nodes.items())]
    fit = [
        node for node in nodes if (node.status in FAILURES if operator == "debug" else node.score is not None)
    ]
    if len(fit) < PARENTS[operator]:
        return None
    weights = dict(zip((node.id for node in fit), _promise(arena, fit), strict=True))
    parents = []
    for _ in range(PARENTS[operator]):
        parents += random.choices(list(weights), list(weights.values()))
        del weights[parents[-1]]
    return Move(operator=operator, parents=tuple(parents))


def _promise(arena: "TaskPool", nodes: Sequence[Node]) -> list[float]:
    """Reward, plus the variance of the children's rewards, plus fewness of visits, each from 0 to 1."""
    place, population = scale(arena), arena.population
    children = [population.children[node.id] for node in nodes]
    spreads = [
        statistics.pvariance([reward(arena.original(child), [node], place) for child in own] or [0.0])
        for node, own in zip(nodes, children, strict=True)
    ]
    widest, busiest = max(spreads, default=0) or 1, max(map(len, children), default=0) + 1
    return [
        (0 if node.score is None else place(node)) + spread / widest + 1 - len(own) / busiest
        for node, spread, own in zip(nodes, spreads, children, strict=True)
    ]
