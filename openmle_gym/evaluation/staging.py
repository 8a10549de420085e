"""Staging: write a split into a program's input/ folder."""

import math
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.predictions.arrays import as_columns, constants
from openmle_gym.predictions.cells import EXPRESSION
from openmle_gym.rows import Rows, Split
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.io import TEXT, to_csv
from openmle_gym.task import Task

FOLDER, VARIABLE = ".stage", "OPENMLE_STAGE"
"""As in staged/stages.py, which only a sandbox imports."""
SHOWN_FILES = 20


def stage(dataset: Dataset, split: Split, folder: Path) -> None:
    """Write train.csv, test.csv, sample_submission.csv, description.md and side files to an empty folder."""
    train, query = shuffled(dataset, split.train), shuffled(dataset, split.query)
    task = dataset.task
    guess = next(constants(task, dataset.y_true[train], dataset.weights(train))).repeat(len(query), axis=0)
    tables = {
        "train": _table(dataset, train, "train"),
        "test": _table(dataset, query, "test"),
        "sample_submission": pa.table(
            [dataset.ids.take(query), *as_columns(task, guess)], [task.id, *task.outputs]
        ),
    }
    for name, table in tables.items():
        with (folder / f"{name}.csv").open("wb") as file:
            to_csv(table, file)
    text = f"{task.description}\n\n## Files\n\n{_layout(dataset)}\n"
    if task.side_tables:
        text += "\n## Side tables\n\n" + "".join(f"- {table.summary}\n" for table in task.side_tables)
    (folder / "description.md").write_text(text, "utf-8")
    for path in folder.iterdir():
        path.chmod(0o644)
    _link(dataset, [tables["train"], tables["test"]], folder)
    del tables
    pa.default_memory_pool().release_unused()


def stage_rows(dataset: Dataset, rows: Rows, folder: Path, *, labelled: bool, arrow: bool) -> None:
    """Write what one stage of a staged program finds: these rows, their files and the side files."""
    table = write_rows(dataset, rows, folder, labelled=labelled, arrow=arrow)
    write_header(dataset.task, folder)
    _link(dataset, [table], folder)
    if (folder / "train").is_dir() and labelled and not (folder / "test").exists():
        (folder / "test").symlink_to("train")  # Features may hold paths, as `prepare_NAME` saw them.
    del table
    pa.default_memory_pool().release_unused()


def write_header(task: Task, folder: Path) -> None:
    """Write a sample submission that has only its header."""
    with (sample := folder / "sample_submission.csv").open("wb") as file:
        to_csv(pa.table([pa.array([], TEXT)] * (1 + len(task.outputs)), [task.id, *task.outputs]), file)
    sample.chmod(0o644)


def write_rows(dataset: Dataset, rows: Rows, folder: Path, *, labelled: bool, arrow: bool) -> pa.Table:
    """Write these of the dataset's rows for a stage, and return their table."""
    table = _table(dataset, shuffled(dataset, rows), "train" if labelled else "test", typed=True)
    write_table(table, folder, arrow=arrow)
    return table


def write_table(table: pa.Table, folder: Path, *, arrow: bool) -> None:
    """Write the table that a stage gets as `rows`."""
    stage_nothing(folder)
    path = folder / FOLDER / ("rows.arrow" if arrow else "rows.csv")
    with path.open("wb") as file:
        if arrow:
            with pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
        else:
            to_csv(table, file)
    path.chmod(0o644)


def stage_nothing(folder: Path) -> None:
    (folder / FOLDER).mkdir()
    (folder / FOLDER).chmod(0o755)


def text_columns(dataset: Dataset) -> list[str]:
    """Name the columns that a staged program gets as strings."""
    schema = _table(dataset, np.arange(1), "train", typed=True).schema
    return [column.name for column in schema if not pa.types.is_primitive(column.type)]


def integer_columns(dataset: Dataset) -> list[str]:
    """Name the columns of the rows to predict that a staged program gets as integers."""
    schema = _table(dataset, np.arange(1), "test", typed=True).schema
    return [column.name for column in schema if pa.types.is_integer(column.type)]


def shuffled(dataset: Dataset, rows: Rows) -> Rows:
    """Put rows in the order in which programs get them."""
    return rows[np.argsort(dataset.places[rows])]


def _table(dataset: Dataset, rows: Rows, part: str, typed: bool = False) -> pa.Table:
    """Make train.csv or test.csv. With `typed`, a column's type in pandas is the same for any rows."""
    task, indices = dataset.task, pa.array(rows)
    sources = {task.id: dataset.ids, **dataset.features, **(dataset.training_only if part == "train" else {})}
    columns = {name: column.take(indices) for name, column in sources.items()}
    for name, column in sources.items() if typed else ():
        if pa.types.is_integer(column.type):
            columns[name] = columns[name].cast(pa.float64() if column.null_count else pa.int64(), safe=False)
    for name in set(dataset.file_columns) & set(columns):
        columns[name] = pc.binary_join_element_wise(
            pa.scalar(part, TEXT), columns[name], pa.scalar("/", TEXT)
        )
    if part == "train":
        classes = typed_classes(task.classes) if typed else pa.array(task.classes, TEXT)
        if task.sample_weight:
            columns[task.sample_weight] = pa.array(dataset.weights(rows))
        if task.array:  # Its files are among the training-only columns.
            return pa.table(columns)
        for name, y_true in zip(task.targets, dataset.y_true[rows].reshape(len(rows), -1).T, strict=True):
            strings = TEXT if task.kind == "string" else None
            columns[name] = classes.take(y_true) if task.classes else pa.array(y_true, strings)
    return pa.table(columns)


def typed_classes(classes: tuple[str, ...]) -> pa.Array:
    """Give classes as booleans or numbers, as pandas would read them, if that loses nothing."""
    if set(classes) == {"False", "True"}:
        return pa.array([label == "True" for label in classes])
    for kind in (int, float):
        with suppress(ValueError, OverflowError):
            if all(str(kind(label)) == label and math.isfinite(kind(label)) for label in classes):
                return pa.array([kind(label) for label in classes])
    return pa.array(classes, TEXT)


def _link(dataset: Dataset, tables: Iterable[pa.Table], folder: Path) -> None:
    """Hard-link the side files in order of name, so that the order of a folder's listing leaks nothing."""
    links = {name: name for name in dataset.extras}
    for table in tables:
        for column in set(dataset.file_columns) & set(table.column_names):
            links |= {path: path.partition("/")[2] for path in table[column].unique().drop_null().to_pylist()}
    for parent in sorted(
        {each for head in set(map(os.path.dirname, links)) for each in Path(head, "_").parents}
    ):
        (folder / parent).mkdir(exist_ok=True)
        (folder / parent).chmod(0o755)
    for path, name in sorted(links.items()):
        try:
            os.link(dataset.files[name], f"{folder}/{path}")
        except OSError:  # another file system
            shutil.copyfile(dataset.files[name], folder / path)
            (folder / path).chmod(0o644)


def _layout(dataset: Dataset) -> str:
    task = dataset.task
    lines = [
        "input/ holds exactly these, whatever the description above says of files and ids:",
        f"- train.csv: {task.id!r}, the features, and {listing(task.targets)}",
        f"- test.csv: {task.id!r} and the features, for the rows to predict",
        f"- sample_submission.csv: {task.id!r} and {listing(task.outputs)}, {meaning(task)}",
        "- description.md",
    ]
    for name in dataset.file_columns:
        parts = "train/" if name in dataset.training_only else "train/ and test/"
        lines.append(f"- {parts}: the files whose paths, relative to input/, are in column {name!r}")
    if dataset.extras:
        lines.append(f"- {listing(dataset.extras, SHOWN_FILES)}")
    return "\n".join([*lines, *remarks(dataset)])


def remarks(dataset: Dataset) -> list[str]:
    """Say what the columns do not show: how rows are weighted and ordered, and what their ids tell."""
    task, lines = dataset.task, []
    if task.sample_weight:
        lines.append(
            f"train.csv also has {task.sample_weight!r}, each row's sample weight. It is no feature, and "
            "test.csv lacks it. The score is weighted likewise, so fit with these weights."
        )
    if made := [part.name for part in dataset.aliases.parts]:
        lines.append(
            f"{listing(made)} were parts of the original ids: rows that have the same value shared that part."
        )
    if task.id in dataset.features or task.id == dataset.aliases.key:
        lines.append("Rows are shuffled.")
    else:
        lines.append(
            "Rows are shuffled and ids are dealt out at random, so neither tells anything about a row."
        )
    if task.forecast:
        lines.append(task.forecast.summary)
    elif dataset.times is not None:
        lines.append("The rows to predict are later in time than the training rows.")
    return lines


def meaning(task: Task) -> str:
    """Say what a submission's cells hold."""
    if task.array:
        return f"holding for each row {task.array.summary}. A script writes one as {EXPRESSION}"
    if task.form == "label":
        return f"holding labels: {listing(task.classes, SHOWN_FILES)}"
    if task.form != "probability":
        return f"holding {task.form}s"
    if task.kind == "multiclass":
        return "holding each class's probability; a row sums to 1"
    return f"holding the probability of {task.classes[-1]!r}"
