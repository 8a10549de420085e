"""Check that a task is set up correctly, on the same files that a program would get."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, InvalidSubmission, Unscorable
from openmle_gym.evaluation import staging
from openmle_gym.loading.leaks import leaking_columns
from openmle_gym.predictions.arrays import as_columns, perfect, shuffled
from openmle_gym.predictions.submission import class_indices
from openmle_gym.rows import Split
from openmle_gym.splits import ENOUGH_ROWS, plan, subsample
from openmle_gym.system import paths
from openmle_gym.tables.column_names import listing, match
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.tables.io import SUFFIXES, csv_bytes, read_table, suffix


@dataclass(frozen=True)
class CheckResult:
    claim: str
    holds: bool
    detail: str


def check(dataset: Dataset) -> list[CheckResult]:
    """Check that ids align, that the metric favours the true labels, and that no label leaks."""
    planned = plan(dataset, folds=1, seed=0)
    held = np.concatenate([planned.folds[0].query, planned.sealed])
    split = Split(
        subsample(dataset, planned.folds[0].train, ENOUGH_ROWS, seed=0), np.concatenate([held, dataset.test])
    )
    with tempfile.TemporaryDirectory(dir=paths.cache("checks")) as name:
        staging.stage(dataset, split, Path(name))
        aligned = _ids_align(dataset, split, Path(name))
        visible = list(_visible_labels(dataset, Path(name)))
    leaks = leaking_columns(dataset)
    columns = f"{len(dataset.task.columns):,} tried"
    return [
        aligned,
        *_scores(dataset, Split(split.train, held)),
        CheckResult("no label is visible", not visible, "; ".join(visible) or f"{len(held):,} rows held out"),
        CheckResult(
            "no column gives the target away", not leaks, f"{listing(leaks)} does" if leaks else columns
        ),
    ]


def _ids_align(dataset: Dataset, split: Split, inputs: Path) -> CheckResult:
    claim, id = "ids align", dataset.task.id
    try:
        dataset.read(split, (inputs / "sample_submission.csv").read_bytes())
    except InvalidSubmission as error:
        return CheckResult(claim, False, str(error))
    if count_distinct(dataset.ids) < len(dataset.ids):
        return CheckResult(claim, False, f"some rows share their {id!r}")
    matched = {"submission": dataset.template, "answers": dataset.answers}
    tables = " and the ".join(name for name, table in matched.items() if table)
    return CheckResult(
        claim, True, f"{dataset.task.test_rows:,} test rows" + (f" match the {tables}" if tables else "")
    )


def _scores(dataset: Dataset, split: Split) -> list[CheckResult]:
    """Check that the true labels, sent as a submission, score no worse than a constant or a shuffle."""
    task, rows = dataset.task, split.query
    claims = "the true answers score best", "a constant guess scores finitely"
    table = pa.table(
        [dataset.ids.take(rows), *as_columns(task, perfect(task, dataset.y_true[rows]))],
        [task.id, *task.outputs],
    )
    try:
        constant = dataset.score(rows, dataset.constant(split))
        answers = dataset.read(split, csv_bytes(table))
        best = dataset.score(rows, answers)
        mixed = dataset.score(rows, shuffled(task, answers))
    except (Unscorable, InvalidSubmission) as error:
        return [CheckResult(claim, False, str(error)) for claim in claims]
    wins = task.fitness(best) >= max(task.fitness(mixed), task.fitness(constant))
    return [
        CheckResult(claims[0], wins, f"{task.metric} {best:.4g}, and {mixed:.4g} when shuffled"),
        CheckResult(claims[1], True, f"{task.metric} {constant:.4g}"),
    ]


def _visible_labels(dataset: Dataset, inputs: Path) -> Iterator[str]:
    """Find labels that a program could read: in test.csv by name, in a side table by name or values."""
    task = dataset.task
    for name in ("test.csv", *(name for name in dataset.extras if suffix(Path(name)) in SUFFIXES)):
        try:
            table = read_table(inputs / name)
        except InputError:
            continue
        for column in table.column_names:
            if match(column, task.targets) or (name != "test.csv" and _same_cells(dataset, table[column])):
                yield f"{name} has the labels in {column!r}"


def _same_cells(dataset: Dataset, column: pa.ChunkedArray) -> bool:
    task = dataset.task
    if len(column) != task.rows or task.kind in ("string", "array"):
        return False
    try:
        cells = (
            class_indices(task.classes, column.combine_chunks())
            if task.classes
            else column.cast(pa.float64())
        )
    except pa.ArrowInvalid:
        return False
    return any(
        np.array_equal(np.sort(cells), np.sort(target)) for target in dataset.y_true.reshape(task.rows, -1).T
    )
