"""Detect target leakage, and groups of rows that would make a task look easier than it is."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.dataset import Dataset
from openmle_gym.loading.ids.id_column import ID_NAME
from openmle_gym.rows import Rows
from openmle_gym.tables.column_names import listing
from openmle_gym.task import Task

SAMPLE = 2000
SAMPLED_FROM = 1_000_000
"""Of more rows, only about so many are put in order to be sampled."""
MAX_TARGETS = 20
UNEXPLAINED = 0.01
"""A column that leaves less than this share of the target unexplained gives it away."""
BEYOND_TIME = 0.25
"""In a time split, it must also leave less than this share of what time leaves."""
ENTITY = re.compile(r"(?i)patient|subject|participant|customer|user|session|household|speaker|account|group")


def warnings(dataset: Dataset) -> list[str]:
    """Return notes for the user on leaking features and on likely groups."""
    notes = []
    if names := leaking_columns(dataset):
        notes.append(
            f"Warning: {listing(names)} alone gives the target away. "
            "If it is not known when you predict, leave it out with --drop."
        )
    if names := likely_groups(dataset):
        notes.append(
            f"Rows share values of {listing(names, 3)}. If new rows will have other values, "
            "keep each one's rows in one fold with --group."
        )
    return notes


def leaking_columns(
    dataset: Dataset,
    columns: Mapping[str, pa.Array] | None = None,
    *,
    among: NDArray[np.bool_] | None = None,
    unexplained: float = UNEXPLAINED,
) -> list[str]:
    """Find the columns that give the target away: sorted by one, neighbouring rows share their target.

    `columns` are the features unless given, and `among` marks the labelled rows to use. Where folds go
    forward in time, a column must also explain far more than time does, since a trend is no leak;
    nor are the levels of series.
    """
    task = dataset.task
    rows = sample(dataset, among)
    if task.kind in ("string", "array") or len(rows) < 20:
        return []
    y_true = dataset.y_true[rows].reshape(len(rows), -1)[:, :MAX_TARGETS]
    if not task.classes:
        y_true = np.column_stack([np.sort(target).searchsorted(target) for target in y_true.T]).astype(float)

    def steps(ordered: np.ndarray) -> np.ndarray:
        return np.asarray(
            (np.diff(ordered, axis=0) != 0 if task.classes else np.diff(ordered, axis=0) ** 2).sum(0)
        )

    least, indices = steps(np.sort(y_true, axis=0)), pa.array(rows)

    def left_by(column: pa.Array) -> np.ndarray:
        return np.asarray(steps(y_true[pc.sort_indices(column.take(indices))]) - least)

    at_random = steps(y_true) - least
    by_time = np.inf if dataset.times is None else left_by(pa.array(dataset.times))
    if dataset.series is not None and dataset.times is not None:
        by_series = np.lexsort((dataset.times[rows], dataset.series[rows]))
        by_time = np.minimum(by_time, steps(y_true[by_series]) - least)

    def gives_away(column: pa.Array) -> bool:
        left = left_by(column)
        return bool(
            ((at_random >= 8) & (left <= unexplained * at_random) & (left < BEYOND_TIME * by_time)).any()
        )

    return [
        name
        for name, column in (dataset.features if columns is None else columns).items()
        if gives_away(column)
    ]


def likely_groups(dataset: Dataset) -> list[str]:
    """Find likely group columns: many repeated values, and new in the test rows or named as entities."""
    task, names = dataset.task, []
    for column in task.columns if dataset.times is None else ():
        values = dataset.features[column.name]
        if (
            column.name in dataset.aliases.columns
            or column.type == "date"
            or pa.types.is_floating(values.type)
            or not 10 <= column.distinct <= task.rows / 1.5
        ):
            continue
        if task.test_rows:
            likely = is_new_in_test(task, values)
        else:
            likely = bool(ID_NAME.fullmatch(column.name) or ENTITY.search(column.name))
        if likely and not _kept_together(dataset, values[: task.rows], column.distinct):
            names.append(column.name)
    return names


def is_new_in_test(task: Task, values: pa.Array) -> bool:
    """Whether almost no test row has a value that a labelled row has."""
    tested = values[task.rows :][:SAMPLE].drop_null()
    known = values[: task.rows]
    shared = known.filter(pc.is_in(known, tested)).unique()  # The short side is the one to hash.
    return bool(pc.is_in(tested, shared).true_count < 0.05 * len(tested))


def _kept_together(dataset: Dataset, values: pa.Array, distinct: int) -> bool:
    if dataset.units is None:
        return False
    pairs = pa.table({"value": values, "unit": dataset.units}).drop_null()
    return len(pairs.group_by(["value", "unit"]).aggregate([])) == distinct


def sample(dataset: Dataset, among: NDArray[np.bool_] | None) -> Rows:
    """Sample labelled rows in random order, with the rare classes well represented.

    It takes one row of each group if it can, since duplicates would be each other's neighbours.
    """
    rows = np.arange(dataset.task.rows) if among is None else np.flatnonzero(among[: dataset.task.rows])
    classified = dataset.task.kind in ("binary", "multiclass")
    if len(rows) > SAMPLED_FROM:
        sizes = np.bincount(dataset.y_true[rows])[dataset.y_true[rows]] if classified else len(rows)
        kept = SAMPLED_FROM / (len(dataset.task.classes) if classified else 1)
        rows = rows[np.random.default_rng(0).random(len(rows), np.float32) < kept / sizes]
    rows = rows[np.argsort(dataset.places[rows])]
    if dataset.units is not None:
        firsts = np.sort(np.unique(dataset.units[rows], return_index=True)[1])
        rows = rows[firsts] if len(firsts) >= 20 else rows
    if not classified:
        return rows[:SAMPLE]
    classes = dataset.y_true[rows]
    share = np.maximum(20, SAMPLE / len(dataset.task.classes)) / np.bincount(classes)[classes]
    return np.asarray(rows[np.random.default_rng(0).random(len(rows)) < share])
