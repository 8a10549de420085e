"""Stage new rows for a task's programs, in the columns, types and spellings that they were written for.

An exported model carries a copy of this module and of those that it imports, so keep them few and light.
"""

import os
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym import cells
from openmle_gym.errors import InputError
from openmle_gym.names import listing, respell
from openmle_gym.predictions import Predictions, as_columns
from openmle_gym.record import Record
from openmle_gym.submission import read_submission
from openmle_gym.tables import TEXT, csv_bytes, read_table, to_csv
from openmle_gym.task import Column, Task


class Intake(Record):
    """What was learnt of the user's table while reading it for training."""

    task: Task
    id: str | None
    """The user's own id column."""
    header: tuple[str, ...]
    """The user's name for each output."""
    guess: tuple[float | str, ...]
    """The sample submission's constant for each output."""
    last_id: int | None
    """Of the staged training rows, if their ids are numbers."""
    files: tuple[str, ...]
    strays: dict[str, tuple[str, ...]]
    """By column, the words among its numbers that stand for gaps."""
    widths: dict[str, int]
    """By column, the length of its staged dates, which says how much of the time of day they have."""
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy"] | None
    sheet: str | None = None


@dataclass(frozen=True)
class NewRows:
    intake: Intake
    table: pa.Table
    """As test.csv holds them."""
    own_ids: pa.Array | None
    files: dict[str, Path]

    def stage(self, folder: Path) -> None:
        """Add to a folder that has the training rows."""
        task, count = self.intake.task, len(self.table)
        guesses = [
            pa.repeat(pa.scalar(g, TEXT if isinstance(g, str) else None), count) for g in self.intake.guess
        ]
        sample = pa.table([self.table[task.id], *guesses], [task.id, *task.outputs])
        for name, table in {"test.csv": self.table, "sample_submission.csv": sample}.items():
            (folder / name).unlink(missing_ok=True)  # It may be a link to a file that must not change.
            with (folder / name).open("wb") as file:
                to_csv(table, file)
            (folder / name).chmod(0o644)
        if self.files:
            (folder / "test").mkdir(exist_ok=True)
            (folder / "test").chmod(0o755)
        for name, original in self.files.items():
            shutil.copyfile(original, folder / name)
            (folder / name).chmod(0o644)

    def read(self, submission: bytes) -> Predictions:
        """Raises `InvalidSubmission`."""
        task = self.intake.task
        return read_submission(task, self.table[task.id].combine_chunks(), submission)

    def answer(self, predictions: Predictions) -> pa.Table:
        """In the rows' own order, after their ids if they came with any."""
        table = pa.table(as_columns(self.intake.task, predictions), self.intake.header)
        return table if self.own_ids is None else table.add_column(0, self.intake.id, self.own_ids)


def read_rows(intake: Intake, path: Path) -> NewRows:
    task = intake.task
    names = [column.name for column in task.columns]
    table = respell(read_table(path, intake.sheet), [*names, *filter(None, [intake.id])])
    own_ids = cells.trimmed(table[intake.id]) if intake.id in table.column_names else None
    given = dict(zip(table.column_names, table.columns, strict=True))
    if own_ids is not None:  # Files are often named after their row's id.
        given = dict.fromkeys(intake.files, table[intake.id]) | given
    if missing := [name for name in names if name not in given]:
        raise InputError(f"{path} lacks {listing(missing, 30)}, which the model was trained with")
    decimal = _decimal([given[c.name] for c in task.columns if c.type == "number"]) or intake.decimal
    features: dict[str, pa.Array] = {}
    files: dict[str, Path] = {}
    for column in task.columns:
        if column.name in intake.files:
            found = _find(cells.trimmed(given[column.name]), path.parent, column.name)
            staged = [
                f"test/{len(features)}-{row}{file.suffix.lower()}" if file else None
                for row, file in enumerate(found)
            ]
            files |= {name: file for name, file in zip(staged, found, strict=True) if name and file}
            features[column.name] = pa.array(staged, TEXT)
        else:
            features[column.name] = _clean(intake, column, given[column.name], decimal, path)
    return NewRows(intake, pa.table({task.id: _ids(intake, features, len(table))} | features), own_ids, files)


def check_out(out: Path, kept: list[Path]) -> None:
    """Refuse, before any work is done, an --out that cannot be written or would destroy one of `kept`."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a plain file; --out needs one")
    if not os.access(out.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {out}: its folder is missing or read-only")
    if out.exists() and any(path.exists() and out.samefile(path) for path in kept):
        raise InputError(f"{out} is an input and would be overwritten; choose another --out")


def save(table: pa.Table, out: Path) -> None:
    """What is at `out` stays until the new file is whole."""
    out = out.resolve()
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        draft.write_bytes(csv_bytes(table))
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def _clean(
    intake: Intake, column: Column, given: pa.ChunkedArray, decimal: str | None, path: Path
) -> pa.Array:
    name, text = column.name, cells.trimmed(given)
    if column.type == "number":
        text = cells.without(text, cells.GAPS | set(intake.strays.get(name, ())))
        if (numbers := cells.numbers(text, decimal, name)) is None:
            example = listing(
                (cells.strays(text) if len(cells.strays(text)) else text.drop_null())[:1].to_pylist()
            )
            raise InputError(f"{path}: column {name!r} held numbers in training, but here holds {example}")
        return numbers
    if column.type == "date":
        text = cells.without(text, cells.GAPS)
        if text.null_count == len(text):
            return text
        if (dates := cells.dates(text, intake.dates, name) or cells.dates(text, None, name)) is None:
            raise InputError(
                f"{path}: column {name!r} held dates in training; give it dates, all spelled one way"
            )
        return pc.utf8_slice_codeunits(dates.cast(pa.timestamp("us")).cast(TEXT), 0, intake.widths[name])
    if intake.task.kind == "string":
        return given.combine_chunks()
    if column.type == "category":
        return pc.utf8_normalize(pc.replace_substring(text, "\u00a0", " "), "NFC")
    if pc.all(pc.ends_with(text, ".txt")).as_py():
        texts = (
            file and file.read_text("utf-8-sig", errors="replace") for file in _find(text, path.parent, name)
        )
        return cells.trimmed(pa.array(texts, TEXT))
    return text


def _decimal(columns: list[pa.ChunkedArray]) -> str | None:
    """The mark that these cells prove, since new rows may have been saved by another program."""
    proven = []
    for mark in ".,":
        unlike_thousands = rf"[{mark}](\d\d?|\d{{4,}})[^\d.,]*$|^\D*0[{mark}]"
        if any(pc.any(pc.match_substring_regex(column, unlike_thousands)).as_py() for column in columns):
            proven.append(mark)
    return proven[0] if len(proven) == 1 else None


def _ids(intake: Intake, features: dict[str, pa.Array], count: int) -> pa.Array:
    """Of the training rows' form, and none of theirs. A time that names the rows is its own id."""
    if (times := features.get(intake.task.id)) is not None:
        if times.null_count or len(times.unique()) < count:
            raise InputError(f"{intake.task.id!r} names the rows, so it must be filled and differ in each")
        return times
    if intake.last_id is None:
        return pa.array([f"new-row-{row}" for row in range(count)], TEXT)
    return pa.array(range(intake.last_id + 1, intake.last_id + 1 + count))


def _find(names: pa.Array, folder: Path, column: str) -> list[Path | None]:
    """Each is a path from the table's folder, or the name or stem of just one file beneath it."""
    index: dict[str, list[Path]] = defaultdict(list)
    found: list[Path | None] = []
    for name in names.to_pylist():
        if name is None or (folder / name).is_file():
            found.append(name and folder / name)
            continue
        if not index:
            for file in folder.rglob("*.*"):
                index[file.name].append(file)
                index[file.stem].append(file)
        if len(matches := index[name]) != 1:
            raise InputError(
                f"{len(matches)} files under {folder} are named {name!r}; "
                f"give each row's path in a column {column!r}"
            )
        found.append(matches[0])
    return found
