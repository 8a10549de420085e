"""Recognise the same data under another name, order, selection, metric, split or description."""

import math
import re
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_evo.journal import Journal
from openmle_evo.storage.reopening import reopen
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.record import Record
from openmle_gym.source import Source
from openmle_gym.task import Column, Task

KEPT = 128
"""Of each kind of hash a sketch keeps the smallest, so a sample of the rows holds that share of them."""
HASHED_CELLS = 2_000_000
HASHED_ROWS = 100_000
COINCIDENCE_SHARE = 0.01
"""The share of their rows that two unrelated tables may have in common."""
FEWEST_NAMES = 3
GENERIC = re.compile(
    r".{0,2}|.*\d.*|target|label|class|outcome|response|value|score|group|category|type|name|weight"
    r"|text|image|audio|file|path|date|time|year|month|day"
)
"""Names that say nothing of what a table is about."""

Hashes = tuple[int, ...]


class Sketch(Record):
    """A bottom-k sketch of a table: sorted hashes by which it is known again. Any part may be missing."""

    fingerprint: str = ""
    first_fingerprint: str = ""
    """Under the first reading version: all that the earliest traces and models recorded of their data."""
    names: Hashes = ()
    columns: Hashes = ()
    """Of each column's cells, whatever their order."""
    rows: Hashes = ()
    """Of each row's features, whatever the order and names of the columns."""

    @classmethod
    def of(cls, dataset: Dataset, whole: bool = False) -> Self:
        """Sketch a dataset. A `whole` one is too large to store, but finds even a few shared rows."""
        most = None if whole else KEPT
        return cls(
            fingerprint=dataset.fingerprint,
            names=_smallest(_name_hashes(dataset.task), most),
            columns=_smallest(_column_hashes(dataset), most),
            rows=tuple(_row_hashes(dataset)[:most].tolist()),
        )

    @classmethod
    def of_task(cls, source: Source, dataset: Dataset) -> Self:
        """Sketch a dataset with its `first_fingerprint`, for which the task may be loaded again."""
        first = dataset.fingerprint
        if source.reading_version != 1:
            with suppress(InputError):
                first = load(source.model_copy(update={"reading_version": 1})).fingerprint
        return cls.of(dataset).model_copy(update={"first_fingerprint": first})

    @classmethod
    def of_run(cls, run: Path) -> Self:
        """Sketch a run's data or, if that is gone, take what its journal says."""
        with Journal.read(run) as journal:
            with suppress(InputError):
                found = reopen(journal)
                return cls.of_task(found.source, found.dataset)
            if stored := journal.record("sketch", cls):
                return stored
            return cls(fingerprint=journal.fingerprint, names=_smallest(_name_hashes(journal.task)))

    @property
    def key(self) -> str:
        """Names the task in the same way under every reading version."""
        return self.first_fingerprint or self.fingerprint

    def shares_data(self, *others: "Sketch") -> bool:
        """Whether any has this one's fingerprint, some of its rows, or most of its columns or their names."""
        return any(map(self._is_like, others))

    def _is_like(self, other: "Sketch") -> bool:
        if {self.fingerprint, self.key} & {other.fingerprint, other.key} - {""}:
            return True
        rows, fewer_rows, _ = _overlap(self.rows, other.rows)
        columns, fewer_columns, _ = _overlap(self.columns, other.columns)
        names, fewer_names, more_names = _overlap(self.names, other.names)
        return (
            rows > COINCIDENCE_SHARE * fewer_rows
            or columns > fewer_columns / 2
            or names >= max(FEWEST_NAMES, 0.7 * fewer_names, more_names / 2)
        )


def share_data(one: Dataset, other: Dataset) -> bool:
    """Whether two datasets overlap, judged on whole sketches."""
    return Sketch.of(one, whole=True).shares_data(Sketch.of(other, whole=True))


def _smallest(hashes: Iterable[int], most: int | None = KEPT) -> Hashes:
    return tuple(sorted(set(hashes))[:most])


def _overlap(one: Hashes, other: Hashes) -> tuple[int, int, int]:
    """Count the shared hashes, and each side's (the lesser first), in the range that both sketches cover."""
    limit = min((hashes[-1] for hashes in (one, other) if len(hashes) == KEPT), default=math.inf)
    fewer, more = sorted((hashes[: bisect_right(hashes, limit)] for hashes in (one, other)), key=len)
    return len(set(fewer).intersection(more)), len(fewer), len(more)


def _name_hashes(task: Task) -> Iterator[int]:
    for name in (*task.targets, *(column.name for column in task.columns)):
        if not GENERIC.fullmatch(plain := re.sub(r"[\W_]", "", name.casefold())):
            yield zlib.crc32(plain.encode())


def _column_hashes(dataset: Dataset) -> Iterator[int]:
    """Hash each column's labelled rows; in a large table, evenly spaced rows of the first columns."""
    rows = np.arange(0, dataset.task.rows, 1 + dataset.task.rows // HASHED_ROWS)
    features = (column.take(rows) for column in dataset.features.values())
    for column in islice(chain(_targets(dataset, rows), features), HASHED_CELLS // len(rows)):
        cells = _cell_hashes(column)
        counts = np.unique(cells, return_counts=True)[1]
        if not 1 < counts.min() == counts.max():  # A constant or balanced column recurs in other tables.
            yield int(cells.sum()) >> 16


def _targets(dataset: Dataset, rows: NDArray[np.int64]) -> Iterator[pa.Array]:
    """Yield the targets as they would be read if they were features."""
    if dataset.task.array:
        yield dataset.training_only[dataset.task.targets[0]].take(rows)
        return
    classes = pa.array(dataset.task.classes, pa.string())
    with suppress(pa.ArrowInvalid):
        classes = classes.cast(pa.float64())
    for y_true in dataset.y_true[rows].reshape(len(rows), -1).T:
        yield classes.take(y_true) if len(classes) else pa.array(y_true)


def _row_hashes(dataset: Dataset) -> NDArray[np.uint64]:
    """Hash the rows (evenly spaced ones if many), sorted. Empty if unrelated rows could match by chance.

    What is made from ids is left out, since each table has its own aliases.
    """
    count = dataset.task.rows + dataset.task.test_rows
    columns = [column for column in dataset.task.columns if column.name not in dataset.aliases.columns]
    if _possible_rows(dataset, columns) < dataset.task.rows / COINCIDENCE_SHARE:
        return np.zeros(0, np.uint64)
    rows = pa.array(np.arange(0, count, 1 + count // max(2000, HASHED_CELLS // len(columns))))
    total = sum((_cell_hashes(dataset.features[c.name].take(rows)) for c in columns), np.uint64(0))
    return np.unique(np.asarray(total) >> np.uint64(16))


def _possible_rows(dataset: Dataset, columns: list[Column]) -> float:
    """Count the distinct rows that could occur.

    Codes, counts and dates take only the values seen. Texts, files and measurements take any.
    """
    possible = 1.0
    for column in columns:
        fractions = pa.types.is_floating(dataset.features[column.name].type)
        measured = fractions and column.distinct > 0.9 * dataset.task.rows
        if measured or column.type not in ("number", "category", "date"):
            return math.inf
        possible *= max(1, column.distinct)
    return possible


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
