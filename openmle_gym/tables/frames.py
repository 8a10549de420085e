"""Save a caller's data frames as files, so that they are read exactly as any other table is."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from openmle_gym.errors import InputError
from openmle_gym.system.keywords import deferred

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import DataFrame as DataFrame
else:
    DataFrame = deferred("pandas", "DataFrame")

NUMBERS = ("integer", "floating", "mixed-integer-float")

Table: TypeAlias = str | os.PathLike[str] | DataFrame
Save: TypeAlias = Callable[[str, bytes], str]
"""Writes a file of this name and content, alone in a folder, and returns its path."""


def path_of(table: Table, name: str, save: Save) -> str:
    """Return the table's path. A data frame is first saved as NAME.parquet."""
    if isinstance(table, str | os.PathLike):
        return os.fspath(table)
    return save(f"{name}.parquet", frame_bytes(table))


def as_frame(rows: object) -> DataFrame:
    """Make a data frame of one row given as a dict, or of a list of dicts. A data frame stays as it is."""
    import pandas as pd

    if isinstance(rows, pd.DataFrame):
        return rows
    listed: Sequence[Any] = rows if isinstance(rows, list | tuple) else [rows]
    if not all(isinstance(row, Mapping) for row in listed):
        raise InputError(
            f"Expected a path, a pandas DataFrame, a dict or a list of dicts, not {type(rows).__name__}."
        )
    # As objects, so that a missing value does not turn a column of integers into floats.
    return pd.DataFrame([dict(row) for row in listed], dtype=object)


def frame_bytes(frame: DataFrame) -> bytes:
    """Serialise a data frame as Parquet. A named index becomes a column, and an unnamed one is left out."""
    import pyarrow as pa
    import pyarrow.parquet

    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(frame_columns(frame)), sink)
    return bytes(sink.getvalue())


def frame_columns(frame: DataFrame) -> dict[str, "pa.Array"]:
    """Convert a data frame's columns and named index to Arrow, as numbers, booleans, times or strings."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a path or a pandas DataFrame, not {type(frame).__name__}.")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = {}
    for name, cells in (frame.reset_index(named) if named else frame).items():
        if str(name) in columns:
            raise InputError(f"The data frame has two columns named {str(name)!r}; rename one.")
        columns[str(name)] = _column(cells)
    return columns


def _column(cells: Any) -> "pa.Array":
    import pandas as pd
    import pyarrow as pa

    if cells.dtype.kind in "biufM" or isinstance(cells.dtype, pd.StringDtype):
        return pa.array(cells, from_pandas=True)
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in NUMBERS:
        with suppress(OverflowError, pa.ArrowException):
            return pa.array(cells, from_pandas=True)
    if cells.dtype == object or "list" in str(cells.dtype):
        cells = pd.Series(list(map(_listed, cells)), dtype=object)
    return pa.array(cells.astype("string"))


def _listed(cell: Any) -> Any:
    """A list, tuple, set or array as JSON. NumPy's own spelling rounds, and leaves out the middle."""
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0:
        return json.dumps(
            cell, ensure_ascii=False, default=lambda item: getattr(item, "tolist", item.__str__)()
        )
    return cell
