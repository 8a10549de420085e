"""Gives each feature column a type and one clean spelling."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym import cells
from openmle_gym.source import Options
from openmle_gym.task import Column, ColumnType

CODE = re.compile(r"0[\dxX]\w*|\d{19,}")
"""Digits that are a name: as a number they would lose some."""


def clean(name: str, column: pa.ChunkedArray, options: Options) -> tuple[pa.Array, ColumnType]:
    if options.kind == "string":
        text = column.combine_chunks()  # what is predicted may be a copy of it, spaces and all
        values = cells.plain_numbers(text)
        return (text, _words(text)) if values is None else (values, "number")
    text = cells.trimmed(column)
    values = cells.numbers(text, options.decimal, name)
    if values is not None and not any(map(CODE.fullmatch, text.drop_null()[:100].to_pylist())):
        return _narrow(values), "number"
    if (stamps := cells.dates(text, options.dates, name)) is not None:
        return stamps, "date"
    return text, _words(text)


def describe(name: str, values: pa.Array, kind: ColumnType) -> Column:
    distinct = len(values.unique()) - bool(values.null_count)
    return Column(name=name, type=kind, distinct=distinct, missing=values.null_count / len(values))


def codes(values: pa.Array) -> np.ndarray:
    """Equal numbers for equal cells, gaps included."""
    return np.asarray(values.dictionary_encode(null_encoding="encode").indices)


def _narrow(values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return values
    low, high = (end.as_py() for end in pc.min_max(values).values())
    for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64()):
        if max(-low, high) < 2 ** (kind.bit_width - 1):
            try:
                values[:20].cast(kind)
                return values.cast(kind)
            except pa.ArrowInvalid:
                break
    return values


def _words(text: pa.Array) -> ColumnType:
    """Text is long or has several words, and seldom repeats."""
    present = text.drop_null()
    sample = present.take(np.arange(0, len(present), len(present) // 2000 + 1))
    distinct = sample.unique()
    if not len(distinct) or len(distinct) < min(200, len(sample) / 2):
        return "category"
    spaces = pc.mean(pc.count_substring(distinct, " ")).as_py()
    return "text" if spaces >= 1.5 or pc.mean(pc.binary_length(distinct)).as_py() > 40 else "category"
