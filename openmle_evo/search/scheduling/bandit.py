"""Statistics per proposer, for Thompson sampling among proposers and for keeping the workers busy."""

from dataclasses import dataclass, field
from random import Random

from openmle_evo.records.node import Node
from openmle_evo.search.scheduling.backoff import Backoff

DECAY = 0.98
UNTIMED_NODE_COST = 10.0
"""What a node costs, in seconds, in a run with no time budget."""
TOKENS_A_SECOND = 1000
"""The tokens that cost as much as a second in a sandbox."""


@dataclass
class ProposerStats:
    """One proposer's arm of the bandit.

    `tries`, `reward` and `cost` decay, since what pays changes as a run matures.
    """

    nodes: int = 0
    seconds: float = 0.0
    """The sandbox time of all its nodes."""
    drafts: int = 0
    tries: float = 0.0
    reward: float = 0.0
    cost: float = 0.0
    backoff: Backoff = field(default_factory=Backoff)
    proposing_seconds: float | None = None
    """A moving average of the wait for a program."""
    running_seconds: float | None = None
    """A moving average of the sandbox time of a node that works."""

    def credit(self, node: Node, new_best: bool, timed: bool) -> None:
        """Add a node's reward and cost.

        Where time is not a budget it is not a cost either, which also lets such runs repeat exactly.
        """
        reward = 1.0 if new_best else 0.3 * ((node.gain or 0.0) > 0)
        cost = (node.sandbox_seconds if timed else UNTIMED_NODE_COST) + node.tokens / TOKENS_A_SECOND
        self.nodes += 1
        self.seconds += node.sandbox_seconds
        self.drafts += node.operator == "draft"
        self.tries = DECAY * self.tries + 1
        self.reward = DECAY * self.reward + reward
        self.cost = DECAY * self.cost + cost
        if node.status in ("ok", "stopped", "timeout") or self.running_seconds is None:
            self.running_seconds = _smooth(self.running_seconds, node.sandbox_seconds)
        else:  # Quick failures must not make the next working program look quick.
            self.running_seconds = 0.95 * self.running_seconds + 0.05 * node.sandbox_seconds

    def time_proposal(self, seconds: float) -> None:
        self.proposing_seconds = _smooth(self.proposing_seconds, seconds)

    def sample_value(self, rng: Random) -> float:
        """Draw a reward per cost, by Thompson sampling. A proposer that was never tried comes first."""
        if not self.tries:
            return float("inf")
        success_rate = rng.betavariate(0.5 + self.reward, 1 + self.tries - self.reward)
        return success_rate / max(self.cost / self.tries, 0.01)

    @property
    def promise(self) -> float:
        """From 1 down, as recent nodes fail to gain."""
        return min(1.0, (3 + 8 * self.reward) / (3 + self.tries))


def _smooth(mean: float | None, value: float) -> float:
    return value if mean is None else 0.8 * mean + 0.2 * value
