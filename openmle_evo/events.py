"""What this process is doing right now, for whoever watches. No result depends on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunSnapshot:
    """A run as it stands. The last one of a sitting has `ended`."""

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
    """Of training."""

    number: int
    steps: int
    figures: Mapping[str, float]


Event = RunSnapshot | WorkersSnapshot | BatchStarted | TrainingStep

_watchers: list[Callable[[Event], None]] = []


@contextmanager
def watching(watcher: Callable[[Event], None]) -> Iterator[None]:
    """The watcher is called from the search loop, so it must return at once."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def announce(news: Event) -> None:
    for watcher in _watchers:
        watcher(news)
