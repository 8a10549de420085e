"""Post-hoc calibration of a blend: a linear rescale for regression, temperature and bias for probabilities.

A blend's numbers shrink towards the mean, and its probabilities miss the rates of rare classes.
"""

from openmle_gym.record import Record


class Calibration(Record):
    """`scale * x + shift`. With one shift, x is a number; with one for each class, a log-probability."""

    scale: float
    shifts: tuple[float, ...]
