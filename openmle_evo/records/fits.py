"""A node's fits after the search has scored it: its promotion and its refit."""

from openmle_gym.record import Record


class Promotion(Record):
    """A finalist's folds, run again with more `seconds`. If `kept`, their predictions replace the node's."""

    seconds: float
    score: float | None
    """Out-of-fold. None if it failed."""
    kept: bool
    scalable: bool
    """It used the time, and was none the worse for it, so a long fit may help."""


class RefitRecord(Record):
    """How a member's final fit went. With a `fault`, the predictions of a validated fit stand."""

    fault: str = ""
    seconds: float = 0.0
    """The time that it was offered, if it could use more than the folds had."""
    long: bool = False
    """Whether it was a long fit, which is checked on the sealed rows."""
    unsealed: bool = False
    """Whether the fit that is used left out the sealed rows."""
    sample: int = 0
    """About how many rows it had, if time or memory did not allow for all."""
    models: tuple[str, ...] = ()
    """The fitted models that gave the test predictions, unless those are the folds'."""
