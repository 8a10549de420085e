"""The user's shell commands for a new best and for the end of a run."""

from openmle_gym.record import Record


class Hooks(Record):
    """Kept out of `Settings`, which are stored, so that no run's folder can name a command to run."""

    on_best: str = ""
    on_end: str = ""
