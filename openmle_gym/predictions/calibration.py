"""What is fitted to a blend afterwards: its calibration, and the rule that turns probabilities into labels.

A blend's numbers shrink towards the mean, and its probabilities miss the rates of rare classes.
"""

from openmle_gym.record import Record


class Calibration(Record):
    """`scale * x + shift`. With one shift, x is a number; with one for each class, a log-probability."""

    scale: float
    shifts: tuple[float, ...]


class DecisionRule(Record):
    """How probabilities become labels. At most one field is set; with none, the likeliest class is taken."""

    thresholds: tuple[float, ...] = ()
    """The probability above which the class is the positive one: for all targets, or for each."""
    class_weights: tuple[float, ...] = ()
    """The class is the one whose probability times its weight is largest."""
    cuts: tuple[float, ...] = ()
    """The class is the number of cuts that lie below the expected index of the class."""
