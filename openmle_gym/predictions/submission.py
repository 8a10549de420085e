"""Validate a program's submission.csv, and parse it into predictions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from openmle_gym.errors import InvalidSubmission
from openmle_gym.predictions import cells
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.predictions.labels import probability_columns
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.io import TEXT
from openmle_gym.tables.parsing import PANDAS_MISSING
from openmle_gym.task import ArrayTarget, Task

LARGEST = 1e100
"""Larger numbers would overflow when squared and summed."""
ROUNDING = 1e-6
ROW_SUM_TOLERANCE = 0.02
OFF_SCALE = 10
"""An array that should run from 0 to 1, and has a mean above this, was not scaled."""


def read_submission(task: Task, ids: pa.Array | None, data: bytes) -> Predictions:
    """Return the predictions for `ids` in their order, or else for each line. Raises `InvalidSubmission`."""
    table = _parse(task, data)
    order = slice(None) if ids is None else _order(task.id, table[task.id].combine_chunks(), ids)
    if task.outputs[0] not in table.column_names:
        task = task.model_copy(update={"form": "probability", "outputs": probability_columns(task)})
    columns = [_values(task, name, table[name].combine_chunks()) for name in task.outputs]
    values = (np.column_stack(columns) if len(columns) > 1 else columns[0])[order]
    if task.form == "probability" and task.kind != "multilabel" and len(columns) > 1:
        sums = values.sum(axis=1, keepdims=True)
        if (off := abs(sums - 1) > ROW_SUM_TOLERANCE).any():
            raise InvalidSubmission(
                f"each row's probabilities must sum to 1, but one sums to {sums[off][0]:.4g}"
            )
        values = values[:, 1] / sums[:, 0] if task.kind == "binary" else values / sums
    return np.asarray(np.maximum(values, 0) if task.metric == "rmsle" else values)


def class_indices(classes: Sequence[str], text: pa.Array) -> Predictions:
    """Return each cell's class index, or -1.

    A label that pandas has respelled, such as 1.0 for 1, counts if it can mean only one class.
    """
    exact = {label: index for index, label in enumerate(classes)}
    encoded = text.fill_null("").dictionary_encode()
    written = encoded.dictionary.to_pylist()
    loose: dict[float | str, int] = {}
    if not exact.keys() >= set(written):
        counts = Counter(map(_meaning, classes))
        loose = {_meaning(label): index for label, index in exact.items() if counts[_meaning(label)] == 1}
    found = [exact[cell] if cell in exact else loose.get(_meaning(cell), -1) for cell in written]
    return np.asarray(np.take(found, encoded.indices), np.int32)


def _meaning(label: str) -> float | str:
    label = label.strip()
    if label in PANDAS_MISSING:
        return ""
    try:
        return float({"true": "1", "false": "0"}.get(label.lower(), label))
    except ValueError:
        return label


def _parse(task: Task, data: bytes) -> pa.Table:
    expected, undecided = [task.id, *task.outputs], probability_columns(task)
    if data.count(b",", 0, data.find(b"\n") % (len(data) + 1)) > 10_000 + 10 * len(expected + undecided):
        raise InvalidSubmission(f"submission.csv has far too many columns; it must have {listing(expected)}")
    block = min(len(data) + 1, 1 << 30) if task.array else None  # A line must fit into a block.
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data if data.endswith(b"\n") else data + b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(expected + undecided, TEXT)),
        )
        names = table.column_names
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InvalidSubmission(f"submission.csv is not comma-separated UTF-8: {str(error)[:200]}") from error
    if sorted(names) != sorted(expected) and not (undecided and names == [task.id, *undecided]):
        index = "; write it with index=False" if names[0] in ("", "Unnamed: 0") else ""
        lacking = [name for name in expected if name not in names]
        raise InvalidSubmission(
            f"submission.csv has the columns {listing(names)}, but must have those of sample_submission.csv: "
            f"{listing(expected)}" + (f"; it lacks {listing(lacking)}" if lacking else "") + index
        )
    return table


def _order(name: str, written: pa.Array, ids: pa.Array) -> Predictions:
    hint = f"write one row for each row of test.csv, with its {name!r}"
    if len(written) != len(ids):
        raise InvalidSubmission(f"submission.csv has {len(written):,} rows, not {len(ids):,}; {hint}")
    if ids.type != TEXT:
        ids, written = ids.cast(TEXT), pc.replace_substring_regex(written, r"\.0*$", "")
    order = pc.index_in(ids, written)
    if order.null_count:
        unknown = written.filter(pc.invert(pc.is_in(written, ids)))
        fault = f"has ids that test.csv lacks, such as {listing(unknown[:3].to_pylist())}"
        raise InvalidSubmission(f"submission.csv {fault if len(unknown) else 'repeats some ids'}; {hint}")
    return np.asarray(order)


def _array(target: ArrayTarget, name: str, text: str) -> cells.Array:
    try:
        array = cells.from_text(text.strip())
    except ValueError as error:
        raise InvalidSubmission(
            f"column {name!r} must hold each row's array, written as {cells.EXPRESSION}; but {error}"
        ) from error
    if not array.size:
        raise InvalidSubmission(f"column {name!r} holds an empty array, of shape {array.shape}")
    if not np.isfinite(array).all():
        raise InvalidSubmission(f"column {name!r} holds an array with NaN or infinity in it")
    if not target.bounded:
        return array
    if (mean := array.mean(dtype=float)) > OFF_SCALE:
        raise InvalidSubmission(
            f"column {name!r} holds an array whose mean is {mean:.4g}, but its values must run from 0 to 1"
        )
    return np.asarray(array.clip(0, 1))


def _values(task: Task, name: str, text: pa.Array) -> Predictions:
    if task.array:
        return cells.as_rows(_array(task.array, name, cell.as_py()) for cell in text)
    if task.form == "string":
        return np.asarray(text.to_numpy(zero_copy_only=False))
    if task.form == "label":
        indices = class_indices(task.classes, text)
        if (unknown := indices < 0).any():
            cell = text[int(unknown.argmax())].as_py()[:60]
            raise InvalidSubmission(
                f"column {name!r} holds {cell!r}, but must hold labels: {listing(task.classes)}"
            )
        return indices
    wanted = "probabilities from 0 to 1" if task.form == "probability" else "finite numbers"
    text = pc.utf8_trim_whitespace(text)
    if empty := pc.equal(text, "").true_count:
        raise InvalidSubmission(f"column {name!r} is empty (NaN) in {empty:,} rows, but must hold {wanted}")
    try:
        values = np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid as error:
        raise InvalidSubmission(f"column {name!r} must hold {wanted}: {str(error)[:200]}") from error
    low, high = (0, 1) if task.form == "probability" else (-LARGEST, LARGEST)
    if (outside := ~((values >= low - ROUNDING) & (values <= high + ROUNDING))).any():
        raise InvalidSubmission(f"column {name!r} holds {values[outside][0]:.6g}, but must hold {wanted}")
    return values.clip(low, high)
