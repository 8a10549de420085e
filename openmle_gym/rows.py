"""Sets of a task's rows. The labelled ones are numbered from 0, and the test rows follow them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Split:
    """The rows that a program learns from, and those that it predicts."""

    train: Rows
    query: Rows
