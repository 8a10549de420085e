"""A run's wall-clock time, over all its resumes. It stands still while the machine sleeps."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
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
    """In the form that --budget takes."""
    if seconds < 100:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
