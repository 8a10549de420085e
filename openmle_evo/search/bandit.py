"""Which proposer gets the next move, and how many moves keep the sandboxes busy."""

from dataclasses import dataclass, field
from random import Random

from openmle_evo.records.node import Node
from openmle_evo.search.backoff import Backoff

MEMORY = 0.98
UNTIMED_NODE = 10.0
TOKENS_A_SECOND = 1000


@dataclass
class ProposerStats:
    """One proposer's record. The sums fade, since what pays changes as a run matures."""

    nodes: int = 0
    drafts: int = 0
    tries: float = 0.0
    reward: float = 0.0
    cost: float = 0.0
    backoff: Backoff = field(default_factory=Backoff)
    thinking: float | None = None
    running: float | None = None

    def credit(self, node: Node, new_best: bool, timed: bool) -> None:
        """Where time is not a budget it is not a cost either, which also lets such runs repeat exactly."""
        reward = 1.0 if new_best else 0.3 * ((node.gain or 0.0) > 0)
        cost = (node.seconds if timed else UNTIMED_NODE) + node.tokens / TOKENS_A_SECOND
        self.nodes += 1
        self.drafts += node.operator == "draft"
        self.tries = MEMORY * self.tries + 1
        self.reward = MEMORY * self.reward + reward
        self.cost = MEMORY * self.cost + cost
        self.running = _smooth(self.running, node.seconds)

    def thought(self, seconds: float) -> None:
        self.thinking = _smooth(self.thinking, seconds)

    def promise(self, rng: Random) -> float:
        """Gain per cost, by Thompson sampling."""
        if not self.tries:
            return float("inf")
        chance = rng.betavariate(0.5 + self.reward, 1 + self.tries - self.reward)
        return chance / max(self.cost / self.tries, 0.01)

    def duty(self, waited: float) -> float:
        """The share of a sandbox that one move in flight keeps busy (Little's law).

        `waited` is how long the move has been waiting for its program, if it still is.
        """
        if self.running is None or self.thinking is None:
            return 1 / (1 + waited)
        running = max(self.running, 0.01)
        return running / (running + max(self.thinking, waited))


def _smooth(mean: float | None, value: float) -> float:
    return value if mean is None else 0.8 * mean + 0.2 * value
