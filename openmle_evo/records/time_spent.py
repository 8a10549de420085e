"""Where a run's time went."""

from openmle_gym.record import Record


class TimeSpent(Record):
    """Seconds over all resumes. Those of the workers are summed, so with two they come to twice the run's.

    `model` is apart from those: it is the sum over the calls to language models, which overlap the rest.
    """

    startup: float = 0.0
    model: float = 0.0
    tools: float = 0.0
    prepare: float = 0.0
    fit: float = 0.0
    predict: float = 0.0
    harness: float = 0.0
    """Staging, moving and checking data around the executions."""
    idle: float = 0.0
