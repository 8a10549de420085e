"""Gives each feature column a type and one clean spelling."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym import cells
from openmle_gym.source import Options
from openmle_gym.task import Column, ColumnType

CODE = re.compile(r"0[\dxX]\w*|\d{19,}")
"""Digits that are a name: as a number they would lose some."""


@dataclass(frozen=True)
class Cleaned:
    values: pa.Array
    type: ColumnType
    strays: tuple[str, ...] = ()
    """The few words in a column of numbers, which became gaps."""


def clean(name: str, column: pa.ChunkedArray, options: Options) -> Cleaned:
    if options.kind == "string":
        text = column.combine_chunks()  # what is predicted may be a copy of it, spaces and all
        values = cells.plain_numbers(text)
        return Cleaned(text, _words(text)) if values is None else Cleaned(values, "number")
    text = cells.trimmed(column)
    if not any(map(CODE.fullmatch, text.drop_null()[:100].to_pylist())):
        if (values := cells.numbers(text, options.decimal, name)) is not None:
            return Cleaned(_narrow(values), "number")
        if strays := _few_strays(text):
            values = cells.numbers(cells.without(text, frozenset(strays)), options.decimal, name)
            if values is not None:
                return Cleaned(_narrow(values), "number", strays)
    if (stamps := cells.dates(text, options.dates, name)) is not None:
        return Cleaned(stamps, "date")
    if (kind := _words(text)) == "category" and pc.string_is_ascii(text).false_count:
        text = pc.utf8_normalize(pc.replace_substring(text, "\u00a0", " "), "NFC")
    return Cleaned(text, kind)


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


def _few_strays(text: pa.Array) -> tuple[str, ...]:
    """The words among numbers, if they are so few that the column is worth more as numbers without them."""
    head = text.drop_null()[:1000]
    if len(head.unique()) < 20 or len(cells.strays(head)) > len(head) / 20:
        return ()
    strays = cells.strays(text)
    return (
        tuple(strays.unique().to_pylist())
        if len(strays.unique()) <= 10 and len(strays) <= len(text) / 20
        else ()
    )
