"""Progress events for the live view and other watchers. No result depends on them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunSnapshot:
    """A run as it stands. `ended` is set on the last one before its driver stops."""

    folder: Path
    task: str
    phase: str
    ended: bool
    used: Mapping[str, float]
    """By the name of the budget that counts it."""
    budgets: Mapping[str, float]
    """Only those in force."""
    tally: Mapping[tuple[str, str], int]
    """Nodes by operator and status."""
    records: tuple[tuple[float, float], ...]
    """When each new best came, and its fitness."""
    best: str
    writing: Mapping[str, int]
    """The replies that are awaited, by proposer."""


@dataclass(frozen=True)
class WorkersSnapshot:
    """The pool's workers as they stand."""

    size: int
    busy: tuple[tuple[str, float], ...]
    """What each is doing, and since when on `time.monotonic`."""


@dataclass(frozen=True)
class BatchStarted:
    """A batch begins, with `left` of its runs still to do."""

    runs: int
    left: int


@dataclass(frozen=True)
class TrainingStep:
    """A step of training has ended, with these figures."""

    number: int
    steps: int
    figures: Mapping[str, float]


Event = RunSnapshot | WorkersSnapshot | BatchStarted | TrainingStep

_watchers: list[Callable[[Event], None]] = []


@contextmanager
def watching(watcher: Callable[[Event], None]) -> Iterator[None]:
    """Send events to the watcher during the block. It is called from the loop, so it must return at once."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def announce(event: Event) -> None:
    for watcher in _watchers:
        watcher(event)
