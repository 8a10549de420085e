"""The finished nodes of a run, indexed so that no question about them gets slower as the run grows."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Sequence

from openmle_evo.records.context import FamilyStats
from openmle_evo.records.node import FAILURES, Node
from openmle_gym.task import Task

ELITE_NODES = 24
ELITE_FAMILIES = 12
NOTES, FIRST_NOTES = 16, 4
"""The notebook's size. When it is full the oldest goes, but for the first few, which tell of the data."""


class Population:
    """A run's nodes, by id, parent, family and error, with its incumbent, elite and notebook."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.perfect: float | None = None
        """The score of the true labels, where that is known."""
        self.notebook: dict[int, str] = {}
        self.nodes: dict[int, Node] = {}
        self.children: dict[int, list[Node]] = defaultdict(list)
        self.families: dict[str, FamilyStats] = {}
        self.family_bests: dict[str, Node] = {}
        """The best node of each family."""
        self.failures: dict[str, list[Node]] = defaultdict(list)
        """By error signature."""
        self.errors: Counter[str] = Counter()
        self.since_gain = 0
        self._leaders: list[Node] = []

    def add(self, node: Node) -> None:
        self.nodes[node.id] = node
        for parent in node.parents:
            self.children[parent].append(node)
        for dropped in node.dropped_notes:
            self.notebook.pop(dropped, None)
        if node.note:
            self.notebook[node.id] = node.note
            if len(self.notebook) > NOTES:
                del self.notebook[list(self.notebook)[FIRST_NOTES]]
        if node.status in FAILURES:
            self.failures[node.signature].append(node)
            self.errors[node.signature] += 1
        if node.score is not None:
            insort(self._leaders, node, key=self._rank)
            del self._leaders[ELITE_NODES:]
            self.family_bests[node.family] = min(
                self.family_bests.get(node.family, node), node, key=self._rank
            )
        if node.family and node.status not in ("duplicate", "cancelled"):
            known, best = self.families.get(node.family), self.family_bests.get(node.family)
            self.families[node.family] = FamilyStats(
                name=node.family,
                tried=(known.tried if known else 0) + 1,
                failed=(known.failed if known else 0) + (node.status in FAILURES),
                best=best.score if best else None,
            )
        self.since_gain = 0 if node is self.incumbent else self.since_gain + 1

    @property
    def incumbent(self) -> Node | None:
        """The best node. Of equals, the first to finish."""
        return self._leaders[0] if self._leaders else None

    def elite(self) -> list[Node]:
        """List the best nodes and the best of the leading families, best first.

        A node that drops out stays out.
        """
        family_bests = sorted(self.family_bests.values(), key=self._rank)[:ELITE_FAMILIES]
        return sorted({node.id: node for node in self._leaders + family_bests}.values(), key=self._rank)

    def fitness(self, node: Node) -> float:
        """Give the node's score, signed so that higher is better."""
        assert node.score is not None
        return self.task.fitness(node.score)

    @property
    def solved(self) -> bool:
        """Whether the incumbent's score is perfect."""
        best = self.incumbent
        return best is not None and self.perfect is not None and self._error(best) <= 1e-12

    def shortfall(self, node: Node) -> float:
        """Give the share of the node's error that the incumbent is rid of: 0 for an equal, and at most 1."""
        if self.perfect is None or self.incumbent is None or (error := self._error(node)) <= 0:
            return 0.0
        return 1 - self._error(self.incumbent) / error

    def _error(self, node: Node) -> float:
        assert self.perfect is not None
        return max(self.task.fitness(self.perfect) - self.fitness(node), 0.0)

    def gain(self, score: float, parents: Sequence[int]) -> float | None:
        """Measure a score against the best parent's. For a repair, that is the failed move's best parent."""
        nodes = [self.nodes[parent] for parent in parents]
        if working := [node for node in nodes if node.score is not None]:
            return self.task.fitness(score) - max(map(self.fitness, working))
        return self.gain(score, nodes[0].parents) if nodes else None

    def ancestors(self, node: Node, count: int) -> list[Node]:
        """List up to `count` ancestors, nearest first, following first parents."""
        line = [node]
        while len(line) <= count and line[-1].parents:
            line.append(self.nodes[line[-1].parents[0]])
        return line[1:]

    def _rank(self, node: Node) -> float:
        return -self.fitness(node)
