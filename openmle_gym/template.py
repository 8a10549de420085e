"""The submission that the user hands in: their columns, their ids, their order."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.cells import trimmed
from openmle_gym.errors import InputError
from openmle_gym.names import listing
from openmle_gym.tables import to_csv


@dataclass(frozen=True)
class Template:
    table: pa.Table
    outputs: tuple[str, ...]
    """The column of `table` that takes each of the task's outputs."""
    rows: NDArray[np.int64]
    """The test row that each row of `table` stands for."""

    def fill(self, columns: Sequence[pa.Array]) -> bytes:
        filled = dict(zip(self.table.column_names, self.table.columns, strict=True))
        filled |= {name: column.take(self.rows) for name, column in zip(self.outputs, columns, strict=True)}
        sink = io.BytesIO()
        to_csv(pa.table(filled), sink)
        return sink.getvalue()


def make_template(
    test: pa.Table, sample: pa.Table | None, id: str | None, outputs: Sequence[str]
) -> Template:
    """Follows the sample if there is one; otherwise the id column, if any, comes before the outputs."""
    if sample is None:
        ids = {id: trimmed(test[id])} if id and id in test.column_names else {}
        return Template(pa.table(ids), tuple(outputs), np.arange(len(test)))
    return Template(
        sample.select(sample.column_names), tuple(outputs), align(sample, test, id, "the sample submission")
    )


def align(table: pa.Table, test: pa.Table, id: str | None, what: str) -> NDArray[np.int64]:
    """The test row of each row of `table`: by id where both have one, and otherwise by position."""
    if len(table) != len(test):
        raise InputError(f"{what} has {len(table):,} rows, but there are {len(test):,} test rows")
    if id not in table.column_names or id not in test.column_names:
        return np.arange(len(test))
    theirs, ours = trimmed(table[id]), trimmed(test[id])
    if theirs.equals(ours):
        return np.arange(len(test))
    rows = pc.index_in(theirs, ours)
    if rows.null_count:
        strangers = theirs.filter(rows.is_null())[:3].to_pylist()
        raise InputError(f"{what} has ids that the test rows lack, such as {listing(strangers)}")
    if len(rows.unique()) < len(rows):
        raise InputError(f"{what} repeats ids in {id!r}, so its rows cannot be matched with the test rows")
    return np.asarray(rows, np.int64)
