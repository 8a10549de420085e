"""Find the target columns, infer the kind of task, and encode the labels."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.loading.sample_weights import weight_name
from openmle_gym.metrics.builtin import Metric
from openmle_gym.source import TaskOptions
from openmle_gym.tables import parsing
from openmle_gym.tables.column_names import find, listing, match
from openmle_gym.tables.io import TEXT
from openmle_gym.task import ArrayTarget, Kind
from openmle_gym.task_config import RawTask

MAX_CLASSES = 10_000
FEW = 10
"""Whole numbers with at most this many values are classes, unless the metric says otherwise."""


@dataclass(frozen=True)
class Targets:
    """The encoded labels. `y_true` covers the rows where `known` is true, as class indices or values."""

    kind: Kind
    classes: tuple[str, ...]
    y_true: NDArray[Any]
    known: NDArray[np.bool_]
    array: ArrayTarget | None = None


def target_names(raw: RawTask) -> tuple[str, ...]:
    """Find the targets: those given, those that the sample asks for, or the column that test rows lack."""
    train, test, sample = raw.train, raw.test, raw.sample
    if raw.config.target:
        return tuple(dict.fromkeys(find(name, train.column_names, "target") for name in raw.config.target))
    lacking = [name for name in train.column_names if test is not None and name not in test.column_names]
    lacking = [name for name in lacking if name != weight_name(raw)]
    if sample is not None:
        asked = set(sample.column_names[1:])
        candidates = lacking if test is not None else train.column_names
        if names := [name for name in sample.column_names if name in (lacking or asked & set(candidates))]:
            return tuple(names)
        for name in candidates:
            if len(asked) > 1 and set(parsing.trimmed(train[name]).drop_null().unique().to_pylist()) <= asked:
                return (name,)
    if len(lacking) == 1:
        return (lacking[0],)
    raise InputError(
        f"name the column to predict with --target; there are {listing(lacking or train.column_names)}"
    )


def class_columns(sample: pa.Table | None, classes: Sequence[str]) -> list[str] | None:
    """The sample's column for each class, if it has one for each."""
    if sample is None or not classes:
        return None
    found = [match(label, sample.column_names) for label in classes]
    if None in found and len(classes) == sample.num_columns - 1:  # such as Class_1 or Status_C
        found = [
            next((name for name in sample.column_names[1:] if name.endswith(f"_{label}")), None)
            for label in classes
        ]
    return [name for name in found if name] if len(set(found) - {None}) == len(classes) else None


def read_targets(table: pa.Table, options: TaskOptions, metric: Metric | None) -> Targets:
    """Infer the kind of task and encode the labels. `table` holds only the target columns."""
    names = listing(table.column_names)
    if options.kind == "string":
        if table.num_columns > 1:
            raise InputError(f"strings are predicted for one target, not for {names}")
        return Targets("string", (), encode(table, "string", (), options)[0], np.ones(len(table), bool))
    text = parsing.trimmed(
        pa.chunked_array([chunk for column in table.columns for chunk in column.chunks], TEXT)
    )
    distinct = text.drop_null().unique()
    if not len(distinct):
        raise InputError(f"the target {names} is empty in every row")
    values = parsing.numbers(distinct, options.decimal, table.column_names[0])
    classes: tuple[str, ...] = ()
    kind: Kind = "regression"
    if _is_regression(values, table, options, metric):
        if values is None:
            raise InputError(f"the target {names} must hold numbers, but holds {_stray(distinct)!r}")
    else:
        classes = _classes(distinct, values)
        kind = "multilabel" if table.num_columns > 1 else "binary" if len(classes) == 2 else "multiclass"
        _check_classes(
            names, classes, kind, MAX_CLASSES if options.kind else 0.6 * (len(text) - text.null_count)
        )
        if not options.kind:
            _check_spellings(names, classes)
    y_true, known = encode(table, kind, classes, options)
    y_true = y_true[known]
    if not len(y_true) or (y_true == y_true[0]).all():
        only = f" ({listing(distinct.to_pylist())})"
        raise InputError(
            f"the target {names} has only one class or value{only}, so there is nothing to learn"
        )
    return Targets(kind, classes, y_true, known)


def encode(
    table: pa.Table, kind: Kind, classes: Sequence[str], options: TaskOptions
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return each row's encoded label, and whether it is known."""
    if kind == "string":
        return table.column(0).fill_null("").to_numpy(), np.ones(len(table), bool)
    columns = []
    for name in table.column_names:
        text = parsing.trimmed(table[name])
        if kind != "regression":
            columns.append(pc.index_in(text, pa.array(classes, TEXT)).fill_null(-1).to_numpy())
        elif (values := parsing.numbers(text, options.decimal, name)) is not None:
            columns.append(values.to_numpy(zero_copy_only=False).astype(float))
        else:
            raise InputError(f"the target {name!r} must hold numbers, but holds {_stray(text)!r}")
    y_true = np.column_stack(columns)
    known = np.asarray((np.isfinite(y_true) if kind == "regression" else y_true >= 0).all(axis=1))
    return (y_true if len(columns) > 1 else y_true[:, 0]), known


def _is_regression(
    values: pa.Array | None, table: pa.Table, options: TaskOptions, metric: Metric | None
) -> bool:
    if options.kind:
        return options.kind == "regression"
    if form := options.form or (metric and metric.form):
        return form == "number"
    if values is None:
        return False
    numbers = np.asarray(values.drop_null())
    if len(numbers) <= 2:
        return False
    if options.series or options.horizon:  # Small whole numbers are then counts.
        return True
    return bool(table.num_columns > 1 or (numbers % 1).any() or len(numbers) > min(FEW, len(table) / 2))


def _classes(distinct: pa.Array, values: pa.Array | None) -> tuple[str, ...]:
    """Sort the classes. Among numbers, NA and the like are missing values; among words, they are labels."""
    labels = distinct.to_pylist()
    if values is None or len(values) - values.null_count < 2:
        return tuple(sorted(labels))
    pairs = list(zip(values.to_pylist(), labels, strict=True))
    ranked = sorted(pair for pair in pairs if pair[0] is not None)
    return (*(label for label in ("None", "none") if label in labels), *(label for _, label in ranked))


def _check_classes(names: str, classes: Sequence[str], kind: Kind, most: float) -> None:
    if kind == "multilabel" and len(classes) > 2:
        raise InputError(
            f"several targets must all be numbers or share two classes, but {names} hold {listing(classes)}"
        )
    if len(classes) > min(MAX_CLASSES, max(FEW, most)):
        stray = _stray(pa.array(classes, TEXT))
        hint = f"if it is a number, fix {stray!r}; if free text, pass --kind string"
        raise InputError(
            f"the target {names} has {len(classes):,} values, too many for classes; "
            + (hint if stray else "choose a metric for numbers, such as --metric rmse")
        )


def _stray(text: pa.Array) -> str | None:
    strays = parsing.strays(text)
    return str(strays[0].as_py()[:60]) if len(strays) else None


def _check_spellings(names: str, classes: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for label in classes:
        other = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label, label)
        if other != label and len(label) > 1:
            raise InputError(
                f"the target {names} holds both {other!a} and {label!a}; spell them alike, "
                "or give --kind if they are different classes"
            )
