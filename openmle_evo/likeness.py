"""Recognise a table under another name, order or selection of rows."""

import re
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.dataset import Dataset
from openmle_gym.task import Task

HASHED_CELLS = 2_000_000
CHANCE = 0.01
"""The share of their rows that two unrelated tables may have in common."""


def share_data(one: Dataset, other: Dataset) -> bool:
    """Whether they have rows in common or, as with another target of one table, half their columns."""

    def overlap(first: set[int], second: set[int]) -> float:
        return len(first & second) / min(len(first), len(second))

    columns = [{int(cells.sum()) for cells in _columns(dataset)} for dataset in (one, other)]
    return (
        one.fingerprint == other.fingerprint
        or overlap(row_hashes(one), row_hashes(other)) > CHANCE
        or overlap(*columns) >= 0.5
    )


def name_hashes(task: Task) -> set[int]:
    names = [*task.targets, *(column.name for column in task.columns)]
    return {zlib.crc32(re.sub(r"[\W_]", "", name.casefold()).encode()) for name in names}


def row_hashes(dataset: Dataset) -> set[int]:
    """One for each row, whatever the order and names of the columns."""
    return set((np.asarray(sum(_columns(dataset), np.uint64(0))) >> np.uint64(16)).tolist())


def _columns(dataset: Dataset) -> Iterator[NDArray[np.uint64]]:
    """A hash of each cell; in a large table, of evenly spaced rows."""
    count = dataset.task.rows + dataset.task.test_rows
    rows = pa.array(np.arange(0, count, 1 + count // max(2000, HASHED_CELLS // len(dataset.features))))
    return (_cell_hashes(column.take(rows)) for column in dataset.features.values())


def _cell_hashes(column: pa.Array) -> NDArray[np.uint64]:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        # Single precision, since saving a table again may change a number's last digits.
        cells = column.cast(pa.float32(), safe=False).fill_null(np.inf).to_numpy().view(np.uint32)
    else:
        coded = column.cast(pa.large_string()).fill_null("").dictionary_encode()
        hashes = np.array([zlib.crc32(text.encode()) for text in coded.dictionary.to_pylist()], np.uint32)
        cells = hashes[coded.indices.to_numpy()]
    mixed: NDArray[np.uint64] = cells.astype(np.uint64)
    for odd in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(odd)
    return mixed
