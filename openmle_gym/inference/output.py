"""Give predictions to the user: as a CSV file that appears whole or not at all, or as a data frame."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.predictions import cells
from openmle_gym.system import atomic
from openmle_gym.tables.frames import DataFrame
from openmle_gym.tables.io import TEXT, to_csv
from openmle_gym.task import Task


def check_out(out: Path, kept: list[Path]) -> None:
    """Refuse, before any work is done, an --out that cannot be written or would destroy one of `kept`."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a plain file; --out needs one")
    if not os.access(out.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {out}: its folder is missing or read-only")
    if out.exists() and any(path.exists() and out.samefile(path) for path in kept):
        raise InputError(f"{out} is an input and would be overwritten; choose another --out")


def save(tables: Iterable[pa.Table], out: Path) -> int:
    """Write the chunks of a table as they come, and return the number of rows."""
    count = 0
    with atomic.replacing(out.resolve()) as draft, draft.open("wb") as file:
        for table in tables:
            to_csv(table, file, header=not count)
            count += len(table)
        file.flush()
        os.fsync(file.fileno())
    return count


def typed_frame(task: Task, table: pa.Table, new: Path | DataFrame) -> DataFrame:
    """Convert the predictions for `new` to a data frame, which has its index if it is one.

    Ids and labels become integers or booleans if nothing is lost, and arrays become NumPy's.
    """
    import pandas as pd

    columns: list[object] = []
    for number, column in enumerate(table.columns, 1):
        if task.array and number == table.num_columns:
            arrays = (text and cells.from_text(text).copy() for text in column.to_pylist())
            columns.append(pd.Series(list(arrays), dtype=object).to_numpy())
        else:
            columns.append(_typed(column) if column.type == TEXT else column.to_numpy())
    frame = pd.DataFrame(dict(enumerate(columns)), None if isinstance(new, Path) else new.index)
    frame.columns = pd.Index(table.column_names)
    return frame


def _typed(text: pa.ChunkedArray) -> object:
    import pandas as pd

    for pattern, kind, nullable in (
        ("True|False", pa.bool_(), pd.BooleanDtype()),
        ("0|-?[1-9][0-9]{0,17}", pa.int64(), pd.Int64Dtype()),
    ):
        if pc.all(pc.match_substring_regex(text, f"^({pattern})$"), min_count=0).as_py():
            values = text.cast(kind)
            return (
                values.to_pandas(types_mapper={kind: nullable}.get).array
                if text.null_count
                else values.to_numpy()
            )
    return text.to_pandas().array
