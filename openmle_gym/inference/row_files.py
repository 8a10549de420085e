"""Find the file of each new row, such as its image, and check that it can be decoded."""

import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.inference.file_lookup import FilePattern, NoFiles, Paths, role
from openmle_gym.inference.new_table import NewTable
from openmle_gym.tables import media, parsing
from openmle_gym.tables.column_names import listing
from openmle_gym.task import Column

NOWHERE = Path(os.devnull, "rows")
"""Stands for a data frame's path. No file lies beside it."""


def find_files(
    source: NewTable, column: Column, given: dict[str, pa.ChunkedArray], notes: list[str]
) -> Paths | None:
    """Find a column's files. None if it does not stand for files, or nothing identifies them."""
    schema, name, path = source.schema, column.name, source.path or NOWHERE
    where = schema.whereabouts.get(name) or FilePattern()
    if name not in schema.files and not (
        _names_texts(column, where, given[name]) if name in given else name in schema.whereabouts
    ):
        return None
    try:
        return source.lookup.find(name, where, given, schema.id, path)
    except InputError as error:
        # A data frame has no folder, and a table may have been saved away from its files.
        if isinstance(error, NoFiles) and schema.folder and schema.folder.resolve() != path.parent.resolve():
            with suppress(InputError):
                table = schema.folder / ("train" if role(path) == "train" else "test")
                found = source.lookup.find(name, where, given, schema.id, table)
                example = next(filter(None, found or ()), schema.folder)
                notes.append(f"Taking the files for {name!r} from the task's own folder, such as {example}.")
                return found
        if source.path:
            raise
        cells = given[name].drop_null().to_pylist() if name in given else []
        absent = [cell for cell in cells if not os.path.isfile(cell)]  # noqa: PTH113
        problem = f"there is no file {listing(absent, 3)}" if absent else "its rows' files were not found"
        raise InputError(f"{source}: {problem}; give each row's path in a column {name!r}") from error


def readable(source: NewTable, column: Column, found: Paths, fetched: Paths, notes: list[str]) -> list[bool]:
    """Whether each row's file can be decoded. A row may lack one only if training rows did."""
    bad: set[Path | None] = set() if column.missing else {None}
    if column.type == "image" or column.type == "audio":
        bad.update(media.unreadable(dict.fromkeys(filter(None, fetched)), column.type))
    if failed := [own for own, file in zip(found, fetched, strict=True) if file in bad]:
        folder = source.path and source.path.parent
        names = dict.fromkeys(os.path.relpath(own, folder)[-60:] if own else "(none)" for own in failed)
        notes.append(
            f"No prediction for {len(failed):,} of {len(found):,} rows, whose file in {column.name!r} "
            f"cannot be read or is cut off: {listing(names)}."
        )
    return [file not in bad for file in fetched]


def _names_texts(column: Column, where: FilePattern, given: pa.ChunkedArray) -> bool:
    """Whether the cells name text files, as opposed to holding the text."""
    if column.type != "text" and where.train is None:
        return False
    text, field = parsing.trimmed(given), f"{{{column.name}}}"
    if field in (where.train or "") and where.train != field and not pc.match_substring(text, " ").true_count:
        return True
    return bool(pc.all(pc.ends_with(text, ".txt", ignore_case=True)).as_py())
