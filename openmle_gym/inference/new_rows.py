"""Stage new rows for a task's programs, in the columns, types and spellings that they were written for.

An exported model carries a copy of this module and of those that it imports, so keep them few and light.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from openmle_gym.errors import InputError
from openmle_gym.inference.file_lookup import FileLookup, FilePattern, NoFiles, Paths, role
from openmle_gym.inference.side_rows import SideRows, side_rows
from openmle_gym.predictions.arrays import Predictions, as_columns
from openmle_gym.predictions.submission import read_submission
from openmle_gym.record import Record
from openmle_gym.system import atomic
from openmle_gym.tables import media, parsing, totals
from openmle_gym.tables.aliases import Aliases
from openmle_gym.tables.column_names import listing, respell
from openmle_gym.tables.expansions import Expansion, expand
from openmle_gym.tables.io import TEXT, csv_bytes, read_table, to_csv
from openmle_gym.tables.unpacking import is_archive, is_visible, members
from openmle_gym.task import Column, Task


class InputSchema(Record):
    """How the user's table was read for training, so that new rows can be read in the same way."""

    task: Task
    id: str | None
    """The user's own id column."""
    header: tuple[str, ...]
    """The user's name for each output."""
    guess: tuple[float | str, ...]
    """The sample submission's constant for each output."""
    last_id: int | None
    """The largest id of the staged rows, if their ids are numbers."""
    files: tuple[str, ...]
    """The columns that name side files."""
    strays: dict[str, tuple[str, ...]]
    """By column, the words among its numbers that are read as missing values."""
    widths: dict[str, int]
    """By column, the length of its staged dates, which says how much of the time of day they have."""
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy"] | None
    sheet: str | None = None
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By column, the categories of the training rows."""
    expansions: tuple[Expansion, ...] = ()
    whereabouts: dict[str, FilePattern] = Field(default_factory=dict)
    """Where the files were, for each column that came from files, text files included."""
    aliases: Aliases = Aliases(salt="")
    folder: Path | None = Field(None, exclude=True)
    """The task's own folder, where files are looked for last. An export does not know it."""


@dataclass(frozen=True)
class NewRows:
    """The user's new rows, cleaned and ready to stage."""

    schema: InputSchema
    table: pa.Table
    """The rows that get a prediction, as test.csv holds them."""
    own_ids: pa.Array | None
    files: dict[str, Path]
    places: pa.Array
    """For each of the user's rows, its row in `table`; null if it gets no prediction."""
    notes: tuple[str, ...]
    """For the user, a line each: which rows get no prediction and why, and what looks amiss."""
    lookup: FileLookup = field(repr=False)
    """Owns those of `files` that came out of archives."""
    sides: tuple[SideRows, ...] = ()

    def stage(self, folder: Path) -> None:
        """Add the new rows and their files to an input folder that has the training rows."""
        task, count = self.schema.task, len(self.table)
        guesses = [
            pa.repeat(pa.scalar(g, TEXT if isinstance(g, str) else None), count) for g in self.schema.guess
        ]
        sample = pa.table([self.table[task.id], *guesses], [task.id, *task.outputs])
        for name, table in {"test.csv": self.table, "sample_submission.csv": sample}.items():
            (folder / name).unlink(missing_ok=True)  # It may be a link to a file that must not change.
            with (folder / name).open("wb") as file:
                to_csv(table, file)
            (folder / name).chmod(0o644)
        for side in self.sides:
            side.stage(folder)
        if self.files:
            (folder / "test").mkdir(exist_ok=True)
            (folder / "test").chmod(0o755)
        for name, original in self.files.items():
            shutil.copyfile(original, folder / name)
            (folder / name).chmod(0o644)

    def read(self, submission: bytes) -> Predictions:
        """Parse a program's submission.csv for these rows. Raises `InvalidSubmission`."""
        task = self.schema.task
        return read_submission(task, self.table[task.id].combine_chunks(), submission)

    def answer(self, predictions: Predictions) -> pa.Table:
        """Make the table of predictions that the user gets.

        It is in the user's row order, and begins with their ids if they gave any. Rows set aside are empty.
        """
        table = pa.table(as_columns(self.schema.task, predictions), self.schema.header).take(self.places)
        return table if self.own_ids is None else table.add_column(0, self.schema.id, self.own_ids)


def read_rows(schema: InputSchema, path: Path) -> NewRows:
    """Read a table of new rows, and clean it as the training table was cleaned."""
    task, lookup = schema.task, FileLookup()
    table = _table(schema, path, lookup)
    own_ids = parsing.trimmed(table[schema.id]) if schema.id in table.column_names else None
    numbers = [c.name for c in task.columns if c.type == "number" and c.name in table.schema.names]
    decimal = _decimal(table.select(numbers).columns) or schema.decimal
    kept, notes = np.ones(len(table), bool), []
    if rows := totals.total_rows(table, decimal):
        notes.append(f"No prediction for {totals.describe(table, rows, 'row')}.")
        kept[rows] = False
    table, key = totals.without(table, rows), schema.aliases.key
    aliased = schema.aliases.of_rows(table, schema.id)
    made = {c.name: pa.chunked_array([aliased[c.name]]) for c in task.columns if c.name in aliased}
    given = _expanded(schema, table, decimal, path) | made
    features, files, usable = _features(schema, given, decimal, path, lookup, notes)
    if not usable.any():
        raise InputError(f"{path}: no row can be predicted. {' '.join(notes)}")
    notes += _warnings(schema, features)
    kept[np.flatnonzero(kept)] = usable
    features = {name: values.filter(usable) for name, values in features.items()}
    known = {key: aliased[key].filter(usable)} if key else {}
    ids = _ids(schema, features if schema.aliases.key_aliased else features | known, int(kept.sum()))
    staged = pa.table({task.id: ids} | features)
    sides = side_rows(task, schema.aliases, known[key], staged[key], path.parent) if key else []
    notes += [side.note for side in sides]
    places = pa.array(kept.cumsum() - 1, mask=~kept)
    return NewRows(schema, staged, own_ids, files, places, tuple(notes), lookup, tuple(sides))


def check_out(out: Path, kept: list[Path]) -> None:
    """Refuse, before any work is done, an --out that cannot be written or would destroy one of `kept`."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a plain file; --out needs one")
    if not os.access(out.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {out}: its folder is missing or read-only")
    if out.exists() and any(path.exists() and out.samefile(path) for path in kept):
        raise InputError(f"{out} is an input and would be overwritten; choose another --out")


def save(table: pa.Table, out: Path) -> None:
    """Write a table as CSV, atomically."""
    atomic.write(out.resolve(), csv_bytes(table))


def _table(schema: InputSchema, path: Path, lookup: FileLookup) -> pa.Table:
    """Read the table, which may be zipped by itself, and spell its columns as in training."""
    if is_archive(path):
        inside: Paths = [path / name for name in members(path) if all(map(is_visible, name.split("/")))]
        if len(inside) != 1:
            raise InputError(f"{path} must hold one table, but holds {len(inside):,} files")
        path = lookup.fetch(inside)[0] or path
    names = [column.name for column in schema.task.columns] + [each.column for each in schema.expansions]
    return respell(read_table(path, schema.sheet), [*names, *filter(None, [schema.id, schema.aliases.key])])


def _features(
    schema: InputSchema,
    given: dict[str, pa.ChunkedArray],
    decimal: str | None,
    path: Path,
    lookup: FileLookup,
    notes: list[str],
) -> tuple[dict[str, pa.Array], dict[str, Path], NDArray[np.bool_]]:
    """The staged columns, the file for each staged path, and whether each row's files can be read."""
    columns = schema.task.columns
    found = {column.name: _find(schema, column, given, path, lookup, notes) for column in columns}
    if missing := [name for name, paths in found.items() if paths is None and name not in given]:
        raise InputError(f"{path} lacks {_own_names(schema, missing)}, which the model was trained with")
    features: dict[str, pa.Array] = {}
    files: dict[str, Path] = {}
    usable = np.ones(len(next(iter(given.values()))), bool)
    for number, column in enumerate(columns):
        name = column.name
        if (paths := found[name]) is None:
            features[name] = _clean(schema, column, given[name], decimal, path)
        elif name not in schema.files:
            texts = [file and file.read_text("utf-8-sig", errors="replace") for file in lookup.fetch(paths)]
            features[name] = _clean(schema, column, pa.chunked_array([texts], TEXT), decimal, path)
        else:
            fetched = lookup.fetch(paths)
            distinct = enumerate(dict.fromkeys(filter(None, fetched)))
            staged = {file: f"test/{number}-{place}{file.suffix.lower()}" for place, file in distinct}
            files |= {copy: file for file, copy in staged.items()}
            features[name] = pa.array([file and staged[file] for file in fetched], TEXT)
            usable &= _readable(column, paths, fetched, path, notes)
    return features, files, usable


def _warnings(schema: InputSchema, features: dict[str, pa.Array]) -> Iterator[str]:
    """Warn of columns that were informative in training, but are empty or wholly unseen here."""
    columns = schema.task.columns
    if empty := [c.name for c in columns if c.missing < 0.5 and not features[c.name].is_valid().true_count]:
        yield f"Warning: {_own_names(schema, empty)} is empty in every row, unlike in training."
    for name, known in schema.categories.items():
        present = features[name].drop_null().unique()
        few = 10 * len(known) <= schema.task.rows
        if few and len(present) and not pc.is_in(present, pa.array(known, TEXT)).true_count:
            yield (
                f"Warning: {name!r} holds only values that training lacked: "
                f"{listing(present.to_pylist(), 3)}, as against {listing(known, 3)}."
            )


def _own_names(schema: InputSchema, names: list[str]) -> str:
    """A listing of the user's columns that these come from."""
    origins = {name: expansion.column for expansion in schema.expansions for name in expansion.names}
    return listing(dict.fromkeys(origins.get(name, name) for name in names), 30)


def _expanded(
    schema: InputSchema, table: pa.Table, decimal: str | None, path: Path
) -> dict[str, pa.ChunkedArray]:
    given = dict(zip(table.column_names, table.columns, strict=True))
    for expansion in schema.expansions:
        if expansion.column in given:
            try:
                parts = expand(expansion, given[expansion.column], decimal, schema.dates)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            given |= {
                name: pa.chunked_array([part]) for name, part in zip(expansion.names, parts, strict=True)
            }
    return given


def _find(
    schema: InputSchema,
    column: Column,
    given: dict[str, pa.ChunkedArray],
    path: Path,
    lookup: FileLookup,
    notes: list[str],
) -> Paths | None:
    """Find a column's files. None if it does not stand for files, or nothing identifies them."""
    name, where = column.name, schema.whereabouts.get(column.name, FilePattern())
    if name not in schema.files and not (
        _names_texts(column, where, given[name]) if name in given else name in schema.whereabouts
    ):
        return None
    try:
        return lookup.find(name, where, given, schema.id, path)
    except NoFiles:
        # A data frame has no folder, and a table may have been saved away from its files.
        if schema.folder and schema.folder.resolve() != path.parent.resolve():
            with suppress(InputError):
                table = schema.folder / ("train" if role(path) == "train" else "test")
                found = lookup.find(name, where, given, schema.id, table)
                example = next(filter(None, found or ()), schema.folder)
                notes.append(f"Taking the files for {name!r} from the task's own folder, such as {example}.")
                return found
        raise


def _names_texts(column: Column, where: FilePattern, given: pa.ChunkedArray) -> bool:
    """Whether the cells name text files, as opposed to holding the text."""
    if column.type != "text" and where.train is None:
        return False
    text, field = parsing.trimmed(given), f"{{{column.name}}}"
    if field in (where.train or "") and where.train != field and not pc.match_substring(text, " ").true_count:
        return True
    return bool(pc.all(pc.ends_with(text, ".txt", ignore_case=True)).as_py())


def _readable(column: Column, found: Paths, fetched: Paths, path: Path, notes: list[str]) -> list[bool]:
    """Whether each row's file can be decoded. A row may lack one only if training rows did."""
    bad: set[Path | None] = set() if column.missing else {None}
    if column.type == "image" or column.type == "audio":
        bad.update(media.unreadable(dict.fromkeys(filter(None, fetched)), column.type))
    if failed := [own for own, file in zip(found, fetched, strict=True) if file in bad]:
        names = dict.fromkeys(os.path.relpath(own, path.parent)[-60:] if own else "(none)" for own in failed)
        notes.append(
            f"No prediction for {len(failed):,} of {len(found):,} rows, whose file in {column.name!r} "
            f"cannot be read or is cut off: {listing(names)}."
        )
    return [file not in bad for file in fetched]


def _clean(
    schema: InputSchema, column: Column, given: pa.ChunkedArray, decimal: str | None, path: Path
) -> pa.Array:
    name, kind, text = column.name, column.type, parsing.trimmed(given)
    if kind in ("number", "date"):
        text = parsing.without(text, parsing.MISSING | set(schema.strays.get(name, ())))
    elif schema.task.kind == "string":
        return given.combine_chunks()
    if text.null_count == len(text):
        return text
    values = parsing.read_as(kind, text, name, decimal, schema.dates)
    if kind == "date":
        if (values := values or parsing.dates(text, None, name)) is None:
            raise InputError(
                f"{path}: column {name!r} held dates in training; give it dates, all spelled one way"
            )
        return pc.utf8_slice_codeunits(values.cast(pa.timestamp("us")).cast(TEXT), 0, schema.widths[name])
    if name in schema.categories:
        return parsing.spelled_as(values, pa.array(schema.categories[name], TEXT))
    if values is None:
        example = listing((parsing.strays(text) or text.drop_null())[:1].to_pylist())
        raise InputError(f"{path}: column {name!r} held numbers in training, but here holds {example}")
    return values


def _decimal(columns: list[pa.ChunkedArray]) -> str | None:
    """Infer the decimal mark from these cells, since new rows may have been saved by another program."""
    proven = []
    for mark in ".,":
        unlike_thousands = rf"[{mark}](\d\d?|\d{{4,}})[^\d.,]*$|^\D*0[{mark}]"
        if any(pc.any(pc.match_substring_regex(column, unlike_thousands)).as_py() for column in columns):
            proven.append(mark)
    return proven[0] if len(proven) == 1 else None


def _ids(schema: InputSchema, features: dict[str, pa.Array], count: int) -> pa.Array:
    """Make ids of the training rows' form that clash with none of theirs.

    A time or a real id that names the rows is kept.
    """
    if (times := features.get(schema.task.id)) is not None:
        if times.null_count or len(times.unique()) < count:
            raise InputError(f"{schema.task.id!r} names the rows, so it must be filled and differ in each")
        return times
    if schema.last_id is None:
        return pa.array([f"new-row-{row}" for row in range(count)], TEXT)
    return pa.array(range(schema.last_id + 1, schema.last_id + 1 + count))
