"""What a Python installation holds, as the runner's `installation` module prints it."""

from openmle_gym.record import Record

COMMAND = ("-m", "runner.installation")


class Survey(Record):
    """The libraries and the withheld paths of a Python installation.

    `withheld` maps each path that programs must not read to whether it is a folder.
    """

    libraries: dict[str, str]
    withheld: dict[str, bool]
    cuda: bool = False
    """Whether a library, such as torch, is built for CUDA."""
