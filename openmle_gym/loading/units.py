"""Find units: sets of rows that stay on one side of every split, as a group or as duplicates."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from openmle_gym.rows import Rows
from openmle_gym.tables.column_types import codes


def copies(columns: Sequence[pa.Array], rows: int) -> Rows | None:
    """Number the rows so that duplicates share a number; None if there are no duplicates.

    Rows that agree only because their columns have few values are not duplicates. New rows will agree with
    them too, so treating them as one unit would understate what a program can do.
    """
    sets = np.zeros(rows, np.int64)
    for column in columns:
        sets = codes(pa.array(sets * (rows + 1) + codes(column))).astype(np.int64)
        if sets.max() == rows - 1:
            return None
    size = np.bincount(sets)[sets]
    repeated = np.flatnonzero((size > 1) & (size <= max(3, rows / 20)))
    size = size[repeated]
    expected = np.full(len(repeated), float(rows))
    for column in columns:
        values = codes(column)
        expected *= (np.bincount(values)[values[repeated]] - size) / np.maximum(rows - size, 1)
        if not (expected >= 1).any():
            break
    copied = repeated[expected < 1]
    if not len(copied):
        return None
    units = np.arange(rows) + rows
    units[copied] = sets[copied]
    return codes(pa.array(units)).astype(np.int64)


def groups(column: pa.Array) -> Rows:
    """Number the rows by group. A row with a missing value is a group by itself."""
    own = np.arange(len(column)) + len(column)
    return codes(pa.array(np.where(np.asarray(column.is_null()), own, codes(column)))).astype(np.int64)


def join(first: Rows | None, second: Rows | None) -> Rows | None:
    """Merge two numberings, so that rows which either keeps together stay together."""
    if first is None or second is None:
        return second if first is None else first
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), shape=(nodes, nodes))
    return np.asarray(connected_components(links, directed=False)[1][first], np.int64)
