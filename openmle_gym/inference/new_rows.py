"""Stage new rows for a task's programs, in the columns, types and spellings that they were written for.

An exported model carries a copy of this module and of those that it imports, so keep them few and light.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.inference.cleaning import Cleaner, Witnesses, own_names
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.new_table import NewTable
from openmle_gym.inference.row_files import find_files, readable
from openmle_gym.inference.side_rows import SideRows, side_rows
from openmle_gym.predictions.arrays import Predictions, as_columns
from openmle_gym.predictions.submission import read_submission
from openmle_gym.tables import parsing, totals
from openmle_gym.tables.chunks import combined
from openmle_gym.tables.frames import DataFrame
from openmle_gym.tables.io import TEXT, to_csv, with_column


@dataclass(frozen=True)
class NewRows:
    """The user's new rows, or a chunk of them, cleaned and ready to stage."""

    schema: InputSchema
    table: pa.Table
    """The rows that get a prediction, as test.csv holds them."""
    own_ids: pa.Array | None
    files: dict[str, Path]
    places: pa.Array
    """For each of the user's rows, its row in `table`; null if it gets no prediction."""
    notes: tuple[str, ...]
    """For the user, a line each: which rows get no prediction and why, and what looks amiss."""
    source: NewTable = field(repr=False)
    """Owns those of `files` that came out of archives."""
    keys: pa.Array | None = None
    """Each row's id as the side tables have it."""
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
        self.stage_files(self.table, folder)

    def stage_files(self, table: pa.Table, folder: Path) -> None:
        """Copy the files of some of these rows into an input folder."""
        if self.schema.files:
            (folder / "test").mkdir(exist_ok=True)
            (folder / "test").chmod(0o755)
        for column in self.schema.files:
            for name in table[column].unique().drop_null().to_pylist():
                shutil.copyfile(self.files[name], folder / name)
                (folder / name).chmod(0o644)

    def typed(self) -> Iterator[tuple[NDArray[np.int64], pa.Table]]:
        """Yield the rows as fitted models get them, in batches, each with its places in `table`.

        A gap or a fraction turns a column of integers into floats. Such rows have batches of their own, so
        that the others keep the types that the models were fitted on.
        """
        schema, table = self.schema, self.table
        if self.keys is not None and schema.aliases.key == schema.task.id:
            table = with_column(table, schema.task.id, self.keys)
        columns = dict(zip(table.column_names, map(combined, table.columns), strict=True))
        regular = np.ones(len(table), bool)
        for name in columns.keys() - schema.texts:
            values = parsing.plain_numbers(columns[name]) if columns[name].type == TEXT else columns[name]
            if values is not None and name not in schema.integers:
                columns[name] = (
                    values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)
                )
            elif values is not None:
                columns[name] = values
                regular &= _is_whole(values)
        for group in (np.flatnonzero(regular), np.flatnonzero(~regular)):
            for start in range(0, len(group), schema.chunk_rows):
                places = group[start : start + schema.chunk_rows]
                batch = {n: c if len(places) == len(table) else c.take(places) for n, c in columns.items()}
                for name in (name for name in schema.integers if batch[name].type != TEXT):
                    kind = pa.int64() if np.all(_is_whole(batch[name])) else pa.float64()
                    batch[name] = (
                        batch[name] if batch[name].type == kind else batch[name].cast(kind, safe=False)
                    )
                yield places, pa.table(batch)

    def read(self, submission: bytes) -> Predictions:
        """Parse a program's submission.csv for these rows. Raises `InvalidSubmission`."""
        task = self.schema.task
        return read_submission(task, self.table[task.id].combine_chunks(), submission)

    def answer(self, predictions: Predictions | None) -> pa.Table:
        """Make the table of predictions that the user gets. There are none if `table` is empty.

        It is in the user's row order, and begins with their ids if they gave any. Rows set aside are empty.
        """
        task, header = self.schema.task, self.schema.header
        if predictions is None:
            kind = pa.float64() if task.form in ("probability", "number") else TEXT
            table = pa.table([pa.nulls(len(self.places), kind)] * len(header), header)
        else:
            table = pa.table(as_columns(task, predictions), header)
            table = table.take(self.places) if self.places.null_count else table
        return table if self.own_ids is None else table.add_column(0, self.schema.id, self.own_ids)


def read_rows(schema: InputSchema, new: Path | DataFrame) -> NewRows:
    """Read a whole table of new rows, and clean it as the training table was cleaned."""
    source = NewTable(schema, new)
    return _whole(source, source.whole())


def read_chunks(schema: InputSchema, new: Path | DataFrame) -> Iterator[NewRows]:
    """As `read_rows`, but in chunks. A first pass over a long table settles what is ambiguous in it."""
    source = NewTable(schema, new)
    if len(head := list(islice(source.chunks(), 2))) == 1:
        yield _whole(source, head[0])
        return
    del head
    witnesses, total_rows, notes = _survey(source)
    start, predicted = 0, 0
    for chunk in source.chunks():
        own = [row - start for row in total_rows if 0 <= row - start < len(chunk)]
        rows = _clean(source, chunk, Cleaner(schema, chunk, witnesses, source), own, start, notes)
        start, predicted, notes = start + len(chunk), predicted + len(rows.table), []
        yield rows
    if not predicted:
        raise InputError(f"{source}: no row can be predicted.")


def _whole(source: NewTable, table: pa.Table) -> NewRows:
    cleaner = Cleaner(source.schema, table, {}, source)
    total_rows, notes = _totals(table, cleaner.decimal) if source.path else ([], [])
    rows = _clean(source, table, cleaner, total_rows, 0, notes)
    if not len(rows.table):
        raise InputError(f"{source}: no row can be predicted. {' '.join(rows.notes)}")
    return rows


def _survey(source: NewTable) -> tuple[Mapping[str, pa.Array], list[int], list[str]]:
    """Find a long table's witnesses, and its rows of totals with a note on them.

    Only a table that seems to have a total, and so is likely to come from a spreadsheet, is read whole.
    """
    witnesses, ends = Witnesses(source.schema), None
    for chunk in source.chunks():
        witnesses.add(chunk)
        ends = chunk if ends is None else pa.concat_tables([ends, chunk], promote_options="default")
        kept = np.arange(len(ends))
        ends = ends.take(kept[(kept <= totals.SAMPLE) | (kept >= len(ends) - totals.FOOTER_ROWS)])
    assert ends is not None
    decimal = Cleaner(source.schema, ends, witnesses.cells, source).decimal
    if not source.path or not totals.may_have_total(ends, source.chunks(), decimal):
        return witnesses.cells, [], []
    table = source.whole()
    total_rows, notes = _totals(table, decimal)
    witnesses = Witnesses(source.schema)  # A total's label is none.
    witnesses.add(totals.without(table, total_rows))
    return witnesses.cells, total_rows, notes


def _totals(table: pa.Table, decimal: str | None) -> tuple[list[int], list[str]]:
    rows = totals.total_rows(table, decimal)
    return rows, [f"No prediction for {totals.describe(table, rows, 'row')}."] if rows else []


def _clean(
    source: NewTable, table: pa.Table, cleaner: Cleaner, total_rows: list[int], start: int, notes: list[str]
) -> NewRows:
    """Clean the chunk that begins at the row `start`. `notes` is added to."""
    schema, key = source.schema, source.schema.aliases.key
    own_ids = parsing.trimmed(table[schema.id]) if schema.id in table.column_names else None
    kept = np.ones(len(table), bool)
    kept[total_rows] = False
    table = totals.without(table, total_rows)
    nothing = NewRows(schema, table[:0], own_ids, {}, pa.nulls(len(kept), pa.int64()), tuple(notes), source)
    if not len(table):
        return nothing
    aliased = schema.aliases.of_rows(table, schema.id)
    made = {c.name: pa.chunked_array([aliased[c.name]]) for c in schema.task.columns if c.name in aliased}
    features, files, usable = _features(source, cleaner.expanded(table) | made, cleaner, notes)
    if not usable.any():
        return replace(nothing, notes=tuple(notes))
    notes += () if start else cleaner.warnings(features)
    kept[np.flatnonzero(kept)] = usable
    features = (
        features if usable.all() else {name: values.filter(usable) for name, values in features.items()}
    )
    known = {key: aliased[key].filter(usable)} if key else {}
    ids = _ids(schema, features if schema.aliases.key_aliased else features | known, start, int(kept.sum()))
    staged = pa.table({schema.task.id: ids} | features)
    folder = source.path and source.path.parent
    sides = side_rows(schema.task, schema.aliases, known[key], staged[key], folder) if key else []
    notes += [side.note for side in sides]
    places = pa.array(kept.cumsum() - 1, mask=~kept)
    keys = known[key] if key else None
    return NewRows(schema, staged, own_ids, files, places, tuple(notes), source, keys, tuple(sides))


def _features(
    source: NewTable, given: dict[str, pa.ChunkedArray], cleaner: Cleaner, notes: list[str]
) -> tuple[dict[str, pa.Array], dict[str, Path], NDArray[np.bool_]]:
    """The staged columns, the file for each staged path, and whether each row's files can be read."""
    schema, columns = source.schema, source.schema.task.columns
    found = {column.name: find_files(source, column, given, notes) for column in columns}
    if missing := [name for name, paths in found.items() if paths is None and name not in given]:
        raise InputError(f"{source} lacks {own_names(schema, missing)}, which the model was trained with")
    features: dict[str, pa.Array] = {}
    files: dict[str, Path] = {}
    usable = np.ones(len(next(iter(given.values()))), bool)
    for column in columns:
        name = column.name
        if (paths := found[name]) is None:
            features[name] = cleaner.clean(column, given[name])
            continue
        fetched = source.lookup.fetch(paths)
        if name not in schema.files:
            texts = [file and file.read_text("utf-8-sig", errors="replace") for file in fetched]
            features[name] = cleaner.clean(column, pa.chunked_array([texts], TEXT))
            continue
        # No name is used twice, since a program that stays loaded may remember files by their names.
        staged = {file: f"test/{os.urandom(10).hex()}{file.suffix.lower()}" for file in fetched if file}
        files |= {copy: file for file, copy in staged.items()}
        features[name] = pa.array([file and staged[file] for file in fetched], TEXT)
        usable &= readable(source, column, paths, fetched, notes)
    return features, files, usable


def _ids(schema: InputSchema, features: dict[str, pa.Array], start: int, count: int) -> pa.Array:
    """Make ids of the training rows' form that clash with none of theirs.

    A time or a real id that names the rows is kept.
    """
    if (times := features.get(schema.task.id)) is not None:
        if times.null_count or len(times.unique()) < count:
            raise InputError(f"{schema.task.id!r} names the rows, so it must be filled and differ in each")
        return times
    if schema.last_id is None:
        return pa.array([f"new-row-{row}" for row in range(start, start + count)], TEXT)
    return pa.array(np.arange(start, start + count) + schema.last_id + 1)


def _is_whole(values: pa.Array) -> NDArray[np.bool_] | bool:
    if pa.types.is_integer(values.type) and not values.null_count:
        return True
    numbers = values.to_numpy(zero_copy_only=False)
    return np.asarray((numbers == np.floor(numbers)) & (abs(numbers) < 2.0**63))
