"""Backoff: when to pause a proposer whose moves fail or give nothing, and when to stop asking it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from openmle_evo.records.move import Move
from openmle_evo.records.node import Operator

PATIENCE = 50
"""The `empty_streak` at which a proposer is no longer asked."""
GRACE = 10
"""The `empty_streak` up to which it is asked with no pause."""
PASSES = 3
"""The passes in a row, with nothing else under way, after which a proposer is no longer asked."""
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0
SHORTEST_OUTAGE, LONGEST_OUTAGE = 60.0, 3600.0
"""Without a time budget, errors are endured for as long as the run had lasted, within these bounds."""


@dataclass
class Backoff:
    """One proposer's current streak of errors or of useless answers.

    Times are seconds into the run. It is not journalled, so a resume starts afresh.
    """

    empty_streak: int = 0
    """Paid calls in a row that gave no working program or, with no calls, answers that held nothing new."""
    failing: bool = False
    """Whether its last move was dropped for an error of a server or a worker."""
    since: float = 0.0
    """When the current outage began."""
    cause: str = ""
    given_up: bool = False
    passes: int = 0
    """Those in a row with nothing else under way."""
    resting: int = 0
    """After passes, how many more programs must be scored before it is asked again."""
    _retry_at: float = 0.0
    _drops: Counter[tuple[Operator, int]] = field(default_factory=Counter)
    """Dropped moves by operator and parent. A draft's parent is 0."""
    _avoided_until: dict[tuple[Operator, int], int] = field(default_factory=dict)
    _answers: int = 0

    @property
    def exhausted(self) -> bool:
        """Whether it is no longer asked."""
        return self.given_up or self.empty_streak >= PATIENCE or self.passes >= PASSES

    def allows(self, awaited: int) -> bool:
        """Whether it may be asked again while this many of its answers are awaited."""
        if self.exhausted or (self.failing and awaited):
            return False
        return self.empty_streak < GRACE or self.empty_streak + awaited < PATIENCE

    def pause(self, now: float) -> float:
        """Return the seconds to wait before asking. After useless answers, an older run waits longer."""
        if self.failing:
            return max(self._retry_at - now, 0)
        return max(self.empty_streak - GRACE, 0) / (PATIENCE - GRACE) * min(now / 100, LONGEST_PAUSE)

    def is_waiting(self, now: float) -> bool:
        """Whether the pause after an error is still under way."""
        return self.failing and now < self._retry_at

    def answered(self) -> None:
        """Record an answer, which ends an outage unless the proposer was given up."""
        self.failing = self.given_up
        self._answers += 1

    def failed(self, cause: str, now: float, timed: bool) -> None:
        """Record an error. `timed` says that the run has a time budget, which then bounds the outage."""
        self.since = self.since if self.failing else now
        self.failing, self.cause = True, cause
        # Each pause doubles the time since the first error.
        self._retry_at = now + min(max(now - self.since, FIRST_PAUSE), LONGEST_PAUSE)
        if not timed and now - self.since > min(max(self.since, SHORTEST_OUTAGE), LONGEST_OUTAGE):
            self.given_up = True

    def avoid(self, move: Move) -> None:
        """Put off moves like this dropped one, since the error may come from its prompt alone.

        Each further drop puts them off for four times as many answers.
        """
        for key in _keys(move.operator, move.parents):
            if self._answers >= self._avoided_until.get(key, 0):  # An outage counts once.
                self._avoided_until[key] = self._answers + 4 ** self._drops[key]
                self._drops[key] += 1

    def avoids(self, operator: Operator, parents: Sequence[int]) -> bool:
        return any(self._answers < self._avoided_until.get(key, 0) for key in _keys(operator, parents))


def _keys(operator: Operator, parents: Sequence[int]) -> list[tuple[Operator, int]]:
    return [(operator, parent) for parent in parents or [0]]
