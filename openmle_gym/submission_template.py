"""Write the final submission in the user's own format: their columns, ids and row order."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.predictions.arrays import Predictions, as_columns, as_submitted
from openmle_gym.tables.cell_lines import CellLines
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.io import TEXT, csv_bytes
from openmle_gym.tables.parsing import trimmed
from openmle_gym.task import Task
from openmle_gym.task_config import RawTask


@dataclass(frozen=True)
class SubmissionTemplate:
    """The user's submission with its prediction columns still to fill."""

    columns: dict[str, pa.ChunkedArray | pa.Array | None]
    """The columns in order. Those that take predictions are None."""
    outputs: tuple[str, ...]
    """The column that takes each of the task's outputs."""
    rows: NDArray[np.int64]
    """The test row that each row stands for."""
    header: tuple[str, ...]
    cells: CellLines | None = None
    """The sample, if it has a line for each cell of each row's array."""

    def fill(self, task: Task, predictions: Predictions) -> bytes:
        if self.cells:
            arrays = zip(predictions[self.rows], self.cells.shapes.values(), strict=True)
            flat = [np.broadcast_to(as_submitted(task, array), shape).ravel() for array, shape in arrays]
            return csv_bytes(self.cells.filled(np.concatenate(flat, dtype=np.float32)))
        columns = as_columns(task, predictions)
        filled = {name: column.take(self.rows) for name, column in zip(self.outputs, columns, strict=True)}
        return csv_bytes(pa.table(list((self.columns | filled).values()), self.header))


def make_template(
    raw: RawTask, id: str | None, outputs: tuple[str, ...], by_class: bool
) -> SubmissionTemplate | None:
    """Follow the sample submission if there is one; otherwise put any id column before the outputs."""
    test, sample = raw.test, raw.sample
    if test is None:
        return None
    if sample is None:
        ids = {id: trimmed(test[id])} if id and id in test.column_names else {}
        return SubmissionTemplate(
            ids | dict.fromkeys(outputs), outputs, np.arange(len(test)), (*ids, *outputs)
        )
    columns = dict(zip(sample.column_names, sample.columns, strict=True))
    if by_class:  # the sample may name classes that no training row has
        others = set(sample.column_names[1:]) - set(test.column_names)
        columns |= dict.fromkeys(others, pa.repeat(0, len(sample)))
    rows = align(sample.drop_columns(list(outputs)), test, id, "the sample submission")
    return SubmissionTemplate(columns | dict.fromkeys(outputs), outputs, rows, raw.header, raw.sample_cells)


def align(table: pa.Table, test: pa.Table, id: str | None, what: str) -> NDArray[np.int64]:
    """The test row of each row of `table`: by id, or else by shared columns, or else by position."""
    count = len(test)
    if len(table) != count:
        raise InputError(f"{what} has {len(table):,} rows, but there are {count:,} test rows")
    shared = [name for name in table.column_names if name in test.column_names]
    if not shared:
        return np.arange(count)
    theirs, ours = (_keys(each.select([id] if id in shared else shared)) for each in (table, test))
    if theirs.equals(ours):
        return np.arange(count)
    orders = [np.asarray(pc.sort_indices(keys), np.int64) for keys in (theirs, ours)]
    if theirs.take(orders[0]).equals(ours.take(orders[1])):
        return orders[1][orders[0].argsort()]
    if id not in shared:
        return np.arange(count)
    unknown = theirs.filter(pc.invert(pc.is_in(theirs, ours)))[:3].to_pylist()
    fault = f"has ids that the test rows lack, such as {listing(unknown)}" if unknown else "repeats some ids"
    raise InputError(f"{what} {fault}")


def _keys(table: pa.Table) -> pa.Array:
    cells = (trimmed(column).fill_null("") for column in table.columns)
    return pc.binary_join_element_wise(*cells, pa.scalar("\x1f", TEXT))
