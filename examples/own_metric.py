"""A metric of your own, on a data frame: a guess that is too low costs three times as much as one too high.

python examples/own_metric.py RUN
"""

import sys

import numpy as np
from sklearn.datasets import load_diabetes

import openmle

TOO_LOW = 3


def cost(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    error = y_pred - y_true
    return float(np.mean(np.where(error < 0, -TOO_LOW * error, error)))


if __name__ == "__main__":
    patients = load_diabetes(as_frame=True).frame
    known, new = patients[:-5], patients[-5:].drop(columns="target")
    run = openmle.search(
        known, target="target", metric=cost, direction="minimize", evals=2, folds=1, out=sys.argv[1]
    )
    print(run.estimate)
    print(run.predict(new))
