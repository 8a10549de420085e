"""When to pause a proposer that fails or gives nothing, and when to stop asking it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from openmle_evo.records.move import Move
from openmle_evo.records.node import Operator

PATIENCE = 50
"""Paid calls, or else answers, in a row that give no working program, after which a proposer rests."""
GRACE = 10
"""Of those, how many follow each other with no pause."""
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0
SHORTEST_OUTAGE, LONGEST_OUTAGE = 60.0, 3600.0
"""Without a time budget, errors are endured for as long as the run had lasted, within these bounds."""


@dataclass
class Backoff:
    """One proposer's present run of bad luck. Times are seconds into the run. A resume starts afresh."""

    fruitless: int = 0
    failing: bool = False
    """Whether the machinery failed its last move."""
    since: float = 0.0
    """When that began."""
    cause: str = ""
    given_up: bool = False
    _drops: Counter[tuple[Operator, int]] = field(default_factory=Counter)
    """By operator and parent; a draft's is 0."""
    _avoided_until: dict[tuple[Operator, int], int] = field(default_factory=dict)
    _answers: int = 0

    @property
    def resting(self) -> bool:
        return self.given_up or self.fruitless >= PATIENCE

    def allows(self, awaited: int) -> bool:
        """Whether to ask again while so many answers are awaited."""
        if self.resting or (self.failing and awaited):
            return False
        return self.fruitless < GRACE or self.fruitless + awaited < PATIENCE

    def pause(self, now: float) -> float:
        """Seconds to wait before asking. A run with more to lose waits longer for sense to return."""
        if self.failing:  # Each pause doubles the time since the first error.
            return min(max(now - self.since, FIRST_PAUSE), LONGEST_PAUSE)
        return max(self.fruitless - GRACE, 0) / (PATIENCE - GRACE) * min(now / 100, LONGEST_PAUSE)

    def answered(self) -> None:
        self.failing = self.given_up
        self._answers += 1

    def failed(self, cause: str, now: float, timed: bool) -> None:
        self.since = self.since if self.failing else now
        self.failing, self.cause = True, cause
        if not timed and now - self.since > min(max(self.since, SHORTEST_OUTAGE), LONGEST_OUTAGE):
            self.given_up = True

    def avoid(self, move: Move) -> None:
        """A fault may lie in this move's prompt alone, so it is put off for more answers each time."""
        for key in _keys(move.operator, move.parents):
            if self._answers >= self._avoided_until.get(key, 0):  # An outage counts once.
                self._avoided_until[key] = self._answers + 4 ** self._drops[key]
                self._drops[key] += 1

    def avoids(self, operator: Operator, parents: Sequence[int]) -> bool:
        return any(self._answers < self._avoided_until.get(key, 0) for key in _keys(operator, parents))


def _keys(operator: Operator, parents: Sequence[int]) -> list[tuple[Operator, int]]:
    return [(operator, parent) for parent in parents or [0]]
