"""Choose what to predict in a table that names no target."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import skew

from openmle_gym.task import Kind

TRIES = 4
FEWEST_ROWS, FEWEST_FEATURES, FEWEST_OF_A_CLASS, FEWEST_GROUPS = 150, 3, 15, 30
MOST_CLASSES, MOST_LEVELS = 8, 30
LEAST_EXPLAINED, MOST_EXPLAINED, MOST_BY_ONE = 0.05, 0.97, 0.9
"""Shares of the target's variance. Less is noise, and more is a formula or the target under another name."""
IDENTIFIER = re.compile(
    r"(.*[._])?(id|nr)|.*(?-i:[a-z](Id|ID))|subj(ect)?|patient|person|firm|country|school", re.I
)
DESIGN = re.compile(
    r"(.*[._])?(years?|yr|month|day|date|week|quarter|period|wave|sex|gender|race|female|male)", re.I
)
"""Columns that say when a row was taken, or of whom, and are no outcome."""
CODE = re.compile(r".*(id|code|num|nr|no|number)|seqn|fips?|state|district|student", re.I)
RESPONSE = re.compile(r"([\w.]+)\)*\s*~")


@dataclass(frozen=True)
class Problem:
    """A table with a target. `group` names a column whose rows must stay on one side of a split."""

    frame: pd.DataFrame
    target: str
    kind: Kind
    metric: str
    group: str | None = None


def problems(frame: pd.DataFrame, manual: str) -> Iterator[Problem]:
    """Yield problems that can be learnt but are not trivial, less the columns that give their target away.

    The responses of the models in the table's `manual` are tried first, and then the columns in order.
    The frame's index gives the order in which its rows were published.
    """
    frame = frame.replace([np.inf, -np.inf], np.nan).drop_duplicates()
    identifiers = [name for name in frame.columns if IDENTIFIER.fullmatch(name)]
    groups = [name for name in identifiers if FEWEST_GROUPS <= frame[name].nunique() < len(frame)]
    group = next((name for name in groups if frame[name].notna().all()), None)
    names = [name for name in frame.columns if name not in identifiers and frame[name].nunique() > 1]
    ordered = dict.fromkeys(name for name in (*RESPONSE.findall(manual), *names) if name in names)
    kinds = ((name, _kind(name, frame[name].dropna())) for name in ordered)
    encoded = {name: _encoded(frame[name]) for name in names}
    for target, (kind, metric) in islice(((name, kind) for name, kind in kinds if kind), TRIES):
        rows = frame[target].notna().to_numpy()
        y = (encoded[target] if kind == "regression" else _one_hot(frame[target]))[rows]
        features = [
            name for name in names if name != target and _explained(encoded[name][rows], y) < MOST_BY_ONE
        ]
        if len(features) < FEWEST_FEATURES or _is_a_sum(frame.loc[rows, [target, *features]]):
            continue
        if (
            LEAST_EXPLAINED
            < _explained(np.hstack([encoded[name][rows] for name in features]), y)
            < MOST_EXPLAINED
        ):
            columns = [name for name in frame if name in (*features, target, group)]
            yield Problem(frame.loc[rows, columns].reset_index(drop=True), target, kind, metric, group)


def _kind(name: str, cells: pd.Series) -> tuple[Kind, str] | None:
    """Give the kind of task and the metric that suit a column, if it can be a target."""
    counts = cells.value_counts()
    if len(cells) < FEWEST_ROWS or DESIGN.fullmatch(name):
        return None
    if pd.api.types.is_numeric_dtype(cells) and len(counts) > MOST_CLASSES:
        if CODE.fullmatch(name) or cells.sort_index().is_monotonic_increasing:  # It numbers the rows.
            return None
        return (
            ("regression", "rmse" if abs(skew(cells.to_numpy(float))) < 3 else "mae")
            if counts.max() < 0.7 * len(cells)
            else None
        )
    if len(counts) > MOST_CLASSES or counts.min() < FEWEST_OF_A_CLASS:
        return None
    return ("binary", "auc") if len(counts) == 2 else ("multiclass", "logloss")


def _is_a_sum(frame: pd.DataFrame) -> bool:
    """Whether the first column is a weighted sum of the other numbers, which their ranks would hide."""
    numbers = frame.select_dtypes("number").astype(float)
    if frame.columns[0] not in numbers:
        return False
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    return _explained(scaled[:, 1:], scaled[:, :1]) > MOST_EXPLAINED


def _encoded(cells: pd.Series) -> NDArray[np.float64]:
    """Encode numbers as ranks, so that any monotonic copy of a column equals it, and the rest as one-hot."""
    if pd.api.types.is_numeric_dtype(cells):
        return np.asarray(cells.rank(pct=True).fillna(0.5), float)[:, None]
    return _one_hot(cells)


def _one_hot(cells: pd.Series) -> NDArray[np.float64]:
    return np.column_stack([cells == level for level in cells.value_counts().index[:MOST_LEVELS]]).astype(
        float
    )


def _explained(x: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    """The share of y's variance that ridge regression explains in half of the rows, fitted on the rest."""
    x, y = x - x[::2].mean(axis=0), y - y[::2].mean(axis=0)
    weights = np.linalg.solve(x[::2].T @ x[::2] + 0.1 * np.eye(x.shape[1]), x[::2].T @ y[::2])
    return float(1 - np.square(y[1::2] - x[1::2] @ weights).sum() / np.square(y[1::2]).sum())
