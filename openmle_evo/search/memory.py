"""Choose the cards and the board that a move is shown. Both are bounded, and cost no model call."""

from collections.abc import Iterable, Sequence

from openmle_evo.population import Population
from openmle_evo.records.context import Board
from openmle_evo.records.move import Move
from openmle_evo.records.node import Node

RUNNING = 6


def cards(population: Population, move: Move, depth: int = 3) -> tuple[Node, ...]:
    """Pick related nodes: the elite for Draft, equal failures for Debug, or else ancestors and children."""
    parents = [population.nodes[parent] for parent in move.parents]
    recalled: list[Node] = []
    match move.operator:
        case "draft":
            recalled = population.elite()[: depth - 1]
        case "debug":
            for earlier in population.failures[parents[0].signature][-depth - 1 :]:
                recalled += [earlier, *population.children[earlier.id][:1]]
        case "improve" | "crossover":
            count = depth if move.operator == "improve" else max(1, depth - 1)
            for parent in parents:
                written = [child for child in population.children[parent.id] if child.digest]
                recalled += population.ancestors(parent, count) + written[-count:]
    return tuple({node.id: node for node in recalled if node.id not in move.parents}.values())


def board(population: Population, move: Move, running: Sequence[str] = ()) -> Board:
    """Summarise the run for this move: its incumbent, families, commonest errors and notebook."""
    errors = dict(population.errors.most_common(3))
    if move.operator == "debug":
        return Board(nodes=len(population.nodes), errors=errors, notebook=population.notebook)
    names = [population.nodes[parent].family for parent in move.parents]
    if move.operator != "crossover":
        leading = _distinct(node.family for node in population.elite())[:3]
        hardly_tried = sorted(population.families, key=lambda name: population.families[name].tried)[:3]
        names += leading + hardly_tried
    return Board(
        nodes=len(population.nodes),
        incumbent=population.incumbent,
        since_gain=population.since_gain,
        families=tuple(population.families[name] for name in _distinct(names) if name in population.families),
        errors=errors,
        notebook=population.notebook,
        running=tuple(running[-RUNNING:]),
    )


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
