"""A run's wall-clock time, over all its resumes. It stands still while the machine sleeps."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    """Counts a run's seconds against its time budget, if it has one."""

    started: float
    """On `time.monotonic`, less the time that the run had used before."""
    budget: float | None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.elapsed if self.budget else math.inf


def duration(seconds: float) -> str:
    """Format seconds as `--budget` takes them, such as 1h30m."""
    if seconds < 100:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
