"""The sandbox time that went into each stage."""

from openmle_gym.record import Record


class StageTimes(Record):
    """Seconds by stage. All of a plain script's time counts as `fit`."""

    prepare: float = 0.0
    fit: float = 0.0
    predict: float = 0.0

    @property
    def total(self) -> float:
        return self.prepare + self.fit + self.predict

    def __add__(self, other: "StageTimes") -> "StageTimes":
        return StageTimes(
            prepare=self.prepare + other.prepare,
            fit=self.fit + other.fit,
            predict=self.predict + other.predict,
        )
