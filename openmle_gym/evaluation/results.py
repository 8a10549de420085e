"""What comes of running a program on one split."""

from dataclasses import dataclass, field

from openmle_gym.predictions.arrays import Predictions
from openmle_gym.sandbox.base import Status
from openmle_gym.staged.times import StageTimes


@dataclass(frozen=True)
class FoldResult:
    """A program's result on one split.

    `predictions` are in the order of the split's query rows. They are set only if the status is ok, as is
    `model`, the pickle that a staged program's `fit` has just made.
    """

    status: Status
    log: str
    times: StageTimes = field(default_factory=StageTimes)
    predictions: Predictions | None = None
    model: bytes | None = None

    @property
    def seconds(self) -> float:
        return self.times.total
