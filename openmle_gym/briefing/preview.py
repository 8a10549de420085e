"""The preview: what an expert would look up in the data first, from bounded samples of the training rows."""

from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from openmle_gym.briefing import columns, files
from openmle_gym.dataset import Dataset
from openmle_gym.evaluation import staging
from openmle_gym.rows import Rows, Split
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.io import TEXT
from openmle_gym.task import Column

LENGTH = 4000
"""The most characters in a preview."""
LABELS, ROWS, FILES, ARRAYS = 100_000, 5_000, 32, 16
"""The most labels, cells of a column, files of a column and arrays of a target that are looked at."""
COLUMN_BYTES = 2 << 20
SHOWN_CLASSES, SHOWN_TARGETS, SHOWN_HEADS = 12, 4, 4
HEADS_LENGTH, NAMES_LENGTH = 1000, 600


def preview(dataset: Dataset, split: Split) -> str:
    """Describe the rows and input/, for plain scripts and staged programs alike.

    It reads no label outside `split.train`. What matters most comes first, as a short prompt cuts the rest.
    """
    task, rows = dataset.task, _sample(dataset, split.train, LABELS)
    test = f"The test set has {task.test_rows:,} rows." if task.test_rows else "There is no test set."
    start = [
        f"The first fold trains on {len(split.train):,} rows, which the figures below sample. {test}",
        "Only in the training rows (train.csv, or `rows` in fit):",
        *_targets(dataset, rows),
        *_training_only(dataset, rows),
        "In all rows:",
        f"- {task.id!r} (id): {columns.examples(dataset.ids.take(rows[:2]))}",
    ]
    end = [*staging.remarks(dataset), "", *_folder(dataset), *_heads(dataset, rows)]
    room = LENGTH - _size(start + end)
    return "\n".join([*start, *_features(dataset, rows, room), *end])[:LENGTH]


def _sample(dataset: Dataset, rows: Rows, count: int) -> Rows:
    """Draw rows in staged order, which is random, in a time that does not grow with their number."""
    if len(rows) > count:
        rows = rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
    return staging.shuffled(dataset, rows)


def _size(lines: list[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _targets(dataset: Dataset, rows: Rows) -> Iterator[str]:
    task, name = dataset.task, dataset.task.targets[0]
    if task.array:
        cells = columns.cells(list(dataset.y_true[rows[:ARRAYS]]))
        paths = _files(dataset, name, rows, "image" if task.array.images else "file")
        yield f"- {name!r} (target): {paths}; {cells}"
        return
    y_true = dataset.y_true.reshape(len(dataset.y_true), -1)
    classes = staging.typed_classes(task.classes).to_pylist()
    if task.kind == "multilabel":
        positive = y_true[rows[: max(1, 20 * LABELS // len(task.targets))]] == 1
        shown = zip(task.targets[:SHOWN_CLASSES], positive.mean(axis=0), strict=False)
        yield (
            f"- {len(task.targets):,} targets, with {columns.span(positive.sum(axis=1))} positive in a row. "
            f"Positive shares: {', '.join(f'{columns.cell(n)} ({columns.percent(s)})' for n, s in shown)}"
        )
    for place, name in enumerate(task.targets[: 0 if task.kind == "multilabel" else SHOWN_TARGETS]):
        if classes:
            balance = columns.balance(y_true[rows, place], classes, SHOWN_CLASSES)
            yield f"- {name!r} (target, {len(classes):,} classes): {balance}"
        elif task.kind == "string":
            strings = pa.array(y_true[rows[:ROWS], place], TEXT)
            yield f"- {name!r} (target): {columns.texts(strings, 80)}"
        else:
            yield f"- {name!r} (target): {columns.spread(y_true[rows, place])}"
    if rest := task.targets[SHOWN_CLASSES if task.kind == "multilabel" else SHOWN_TARGETS :]:
        yield f"- and {len(rest):,} more targets, from {rest[0]!r} to {rest[-1]!r}"


def _training_only(dataset: Dataset, rows: Rows) -> Iterator[str]:
    if (weights := dataset.weights(rows)) is not None:
        yield f"- {dataset.task.sample_weight!r} (sample weight): {columns.span(weights)}"
    names = [name for name in dataset.training_only if name not in dataset.task.targets]
    for name in names[:SHOWN_TARGETS]:
        if name in dataset.file_columns:
            yield f"- {name!r}: {_files(dataset, name, rows, 'file')}"
        else:
            yield f"- {name!r}: {columns.examples(_values(dataset, name, rows)) or 'empty'}"
    if rest := names[SHOWN_TARGETS:]:
        yield f"- {listing(rest)}"


def _features(dataset: Dataset, rows: Rows, room: int) -> list[str]:
    """Describe as many columns as fit in this many characters, and name the others."""
    every = dataset.task.columns
    # Numbers are the ones left out of a wide table: they need the least explaining.
    ranked = sorted(every, key=lambda column: (column.type == "number", column.type == "category"))
    lines: dict[str, str] = {}
    names = sum(len(repr(column.name)) + 2 for column in every)
    for column in ranked:
        line = f"- {column.name!r} ({_traits(column)}): {_feature(dataset, column, rows)}"
        names -= len(repr(column.name)) + 2
        if _size([*lines.values(), line]) + (min(names + 100, NAMES_LENGTH) if names else 0) > room:
            break
        lines[column.name] = line
    shown = [lines[column.name] for column in every if column.name in lines]
    rest = [column for column in ranked if column.name not in lines]
    return [*shown, _names(rest, room - _size(shown))] if rest else shown


def _names(rest: list[Column], room: int) -> str:
    numbers = sum(column.type == "number" for column in rest)
    line = f"- and {len(rest):,} more columns, of which {numbers:,} are numbers: "
    last = repr(rest[-1].name)
    for column in rest[:-1]:
        if len(f"{line}{column.name!r}, ..., {last}") >= room:
            return f"{line}..., {last}"
        line += f"{column.name!r}, "
    return line + last


def _traits(column: Column) -> str:
    missing = f", {max(column.missing, 0.01):.0%} empty" if column.missing else ""
    return f"{column.type}, {column.distinct:,} distinct{missing}"


def _feature(dataset: Dataset, column: Column, rows: Rows) -> str:
    if column.name in dataset.file_columns:
        return _files(dataset, column.name, rows, column.type)
    if not len(values := _values(dataset, column.name, rows)):
        return "empty"
    if column.type == "text":
        texts = sum(other.type == "text" for other in dataset.task.columns)
        return columns.texts(values, max(40, 200 // texts))
    if column.type == "date":
        return f"{columns.dates(values)}{_other_dates(dataset, column.name)}"
    return columns.numbers_or_categories(values, column.distinct)


def _other_dates(dataset: Dataset, name: str) -> str:
    """Give the ranges beyond the first fold, which shows how far ahead the test rows lie."""
    task, text = dataset.task, ""
    for part, first, count in (("all labelled", 0, task.rows), ("test", task.rows, task.test_rows)):
        rows = first + np.random.default_rng(0).choice(count, min(count, ROWS), replace=False)
        if len(values := _values(dataset, name, rows)):
            text += f"; {part} rows {columns.dates(values)}"
    return text


def _values(dataset: Dataset, name: str, rows: Rows) -> pa.Array:
    """Take a column's cells that are not empty, from the first of these rows. Long cells make them fewer."""
    column = dataset.features[name] if name in dataset.features else dataset.training_only[name]
    if pa.types.is_dictionary(column.type):
        return column.take(rows[:ROWS]).drop_null().cast(column.type.value_type)
    count = min(ROWS, max(FILES, COLUMN_BYTES * len(column) // max(1, column.nbytes)))
    return column.take(rows[:count]).drop_null()


def _files(dataset: Dataset, name: str, rows: Rows, type: str) -> str:
    if not (names := _values(dataset, name, rows)[:FILES].to_pylist()):
        return "empty"
    summary = files.summary([dataset.files[each] for each in names], type)
    return f"paths such as {f'train/{names[0]}'!r}; {summary}"


def _folder(dataset: Dataset) -> Iterator[str]:
    task = dataset.task
    yield "input/ holds exactly these, whatever the description above says of files, columns and ids:"
    yield "- train.csv, test.csv and description.md, for a plain script only"
    yield (
        f"- sample_submission.csv, whose header gives the order of the outputs: {task.id!r} and "
        f"{listing(task.outputs, SHOWN_TARGETS)}, {staging.meaning(task)}"
    )
    if dataset.file_columns:
        yield f"- the files that the rows at hand name in {listing(dataset.file_columns)}, relative to input/"
    if dataset.extras:
        yield f"- {listing(dataset.extras, staging.SHOWN_FILES)}"


def _heads(dataset: Dataset, rows: Rows) -> Iterator[str]:
    """Show how text files begin: one of each column that names files, and then side files."""
    found: list[tuple[str, Path, int]] = []
    for column in [column for column in dataset.task.columns if column.type == "file"][:SHOWN_HEADS]:
        for name in _values(dataset, column.name, rows)[:1].to_pylist():
            found.append((f"train/{name}", dataset.files[name], 12))
    for name in dataset.extras[: staging.SHOWN_FILES]:
        found.append((name, dataset.files[name], 3 if PurePath(name).suffix in (".csv", ".tsv") else 6))
    found = [(name, path, lines) for name, path, lines in found if files.head(path, lines, HEADS_LENGTH)]
    for name, path, lines in (shown := found[:SHOWN_HEADS]):
        yield f"{name!r} begins:\n{files.head(path, lines, HEADS_LENGTH // len(shown))}"
