"""Find units: sets of rows that stay on one side of every split, as a group or as duplicates."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.rows import Rows
from openmle_gym.tables import hashing
from openmle_gym.tables.column_types import codes


def copies(columns: Sequence[pa.Array], rows: int) -> Rows | None:
    """Number the rows so that duplicates share a number; None if there are no duplicates.

    Rows that agree only because their columns have few values are not duplicates. New rows will agree with
    them too, so treating them as one unit would understate what a program can do.
    """
    suspects = _suspects(columns, rows)
    if not len(suspects):
        return None
    sets = np.zeros(len(suspects), np.int64)
    for column in columns:
        sets = codes(pa.array(sets * (rows + 1) + codes(column.take(suspects)))).astype(np.int64)
        if sets.max() == len(sets) - 1:
            return None
    size = np.bincount(sets)[sets]
    repeated = np.flatnonzero((size > 1) & (size <= max(3, rows / 20)))
    size = size[repeated]
    expected = np.full(len(repeated), float(rows))
    for column in columns:
        expected *= (_frequencies(column, suspects[repeated]) - size) / np.maximum(rows - size, 1)
        if not (expected >= 1).any():
            break
    copied = repeated[expected < 1]
    if not len(copied):
        return None
    # Units are numbered in the order of their first rows.
    firsts = suspects[np.unique(sets, return_index=True)[1]][sets[copied]]
    begins = np.ones(rows, bool)
    begins[suspects[copied]] = suspects[copied] == firsts
    units = np.cumsum(begins)
    units -= 1
    units[suspects[copied]] = units[firsts]
    return units


def _suspects(columns: Sequence[pa.Array], rows: int) -> Rows:
    """The rows that may have a duplicate. In a long table, those whose hash another row has."""
    if rows < hashing.HASHED_FROM_ROWS:
        return np.arange(rows)
    found = np.zeros(rows, np.uint64)
    for column in columns:
        hashing.hashes(column, before=found)
    return np.flatnonzero(hashing.repeated(found))


def _frequencies(column: pa.Array, rows: Rows) -> Rows:
    """For each of the rows, how many cells of the column have its value."""
    values = column.take(rows).dictionary_encode(null_encoding="encode")
    found = pc.index_in(column, values.dictionary).drop_null()
    return np.bincount(found, minlength=len(values.dictionary)).take(np.asarray(values.indices, np.int64))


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
