"""The user's table of new rows, from a file or a data frame: whole, or a chunk at a time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.inference.file_lookup import FileLookup, Paths
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.tables.column_names import respell
from openmle_gym.tables.frames import DataFrame, frame_columns
from openmle_gym.tables.io import TEXT, as_text, read_blocks
from openmle_gym.tables.unpacking import is_archive, is_visible, members

CHUNK_BYTES = 64 << 20


class NewTable:
    """Columns are spelled as in training. Cells are text, except for a data frame's number columns.

    `path` is None for a data frame. `lookup` owns whatever comes out of archives.
    """

    def __init__(self, schema: InputSchema, new: Path | DataFrame) -> None:
        self.schema, self.lookup = schema, FileLookup()
        self.path = new if isinstance(new, Path) else None
        self._source = self._unpacked(new) if isinstance(new, Path) else self._from_frame(new)

    def __str__(self) -> str:
        return str(self.path or "the data frame")

    def whole(self) -> pa.Table:
        (table,) = self._blocks(whole=True)
        return table

    def chunks(self) -> Iterator[pa.Table]:
        """Read the table anew, in chunks of a bounded number of rows and bytes."""
        most, held = self.schema.chunk_rows, list[pa.Table]()
        for block in self._blocks(whole=False):
            held.append(block)
            while sum(map(len, held)) >= most or (
                len(held) > 1 and sum(t.nbytes for t in held) > CHUNK_BYTES
            ):
                table = _joined(held)
                yield table[:most]
                held = [table[most:]] if len(table) > most else []
        if held:
            yield _joined(held)

    def _blocks(self, *, whole: bool) -> Iterable[pa.Table]:
        if not isinstance(self._source, Path):
            return [self._source]
        return map(self._respelled, read_blocks(self._source, self.schema.sheet, whole=whole))

    def _respelled(self, table: pa.Table) -> pa.Table:
        schema = self.schema
        names = [column.name for column in schema.task.columns] + [each.column for each in schema.expansions]
        return respell(table, [*names, *filter(None, [schema.id, schema.aliases.key])])

    def _unpacked(self, path: Path) -> Path:
        """Find the table, which may be zipped by itself."""
        if not is_archive(path):
            return path
        inside: Paths = [path / name for name in members(path) if all(map(is_visible, name.split("/")))]
        if len(inside) != 1:
            raise InputError(f"{path} must hold one table, but holds {len(inside):,} files")
        return self.lookup.fetch(inside)[0] or path

    def _from_frame(self, frame: DataFrame) -> pa.Table:
        schema, given = self.schema, frame_columns(frame)
        if not len(frame) or not given:
            raise InputError(f"{self} has no {'columns' if len(frame) else 'rows'}")
        table = self._respelled(pa.table(list(given.values()), [" ".join(name.split()) for name in given]))
        # Any column may be part of a file's name.
        numbers = {c.name for c in schema.task.columns if c.type == "number" and not schema.whereabouts}
        numbers -= {schema.id, schema.aliases.key}
        columns = []
        for name, cells in zip(table.column_names, table.columns, strict=True):
            # A float32 becomes the float64 that its digits spell, as it did in training.
            exact = name in numbers and (pa.types.is_signed_integer(cells.type) or cells.type == pa.float64())
            text = cells if exact else as_text(cells)
            columns.append(_from_here(text) if name in schema.files or name in schema.whereabouts else text)
        return pa.table(columns, table.column_names)


def _from_here(cells: pa.ChunkedArray) -> pa.Array:
    """Make absolute the cells that are paths of files from the working folder."""
    paths = (os.path.abspath(c) if c and os.path.isfile(c) else c for c in cells.to_pylist())  # noqa: PTH100, PTH113
    return pa.array(paths, TEXT)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """An unnamed column is missing from the blocks in which it is empty."""
    return pa.concat_tables(tables, promote_options="default")
