"""A last correction to a blend, whose numbers tend to the middle and whose rare classes miss their rates."""

from openmle_gym.record import Record


class Calibration(Record):
    """With one shift it is for a number. With one for each class, for the logarithms of their chances."""

    scale: float
    shifts: tuple[float, ...]
