"""The workers' time that went into some jobs."""

from dataclasses import dataclass, field

from openmle_gym.staged.times import StageTimes

DECAY = 0.98


@dataclass
class Usage:
    """Seconds by what they were spent on. Cancelled jobs count."""

    stages: StageTimes = field(default_factory=StageTimes)
    tools: float = 0.0
    busy: float = 0.0
    """Those two, and all that workers did around them."""
    recent: dict[bool, float] = field(default_factory=lambda: {False: 1.0, True: 1.0})
    """The time of the latest jobs, by whether they had a GPU."""

    def add(self, seconds: float, on_gpu: bool) -> None:
        self.busy += seconds
        self.recent = {kind: DECAY * had + seconds * (kind == on_gpu) for kind, had in self.recent.items()}
