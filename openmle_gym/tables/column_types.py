"""Infer each feature column's type, and convert its cells to one clean spelling."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.source import TaskOptions
from openmle_gym.tables import parsing
from openmle_gym.tables.chunks import first_present
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.task import Column, ColumnType

PADDED = re.compile(r"0[\dxX]\w*")
TOO_LONG = re.compile(r"\d{19,}")
LONG = re.compile(r"\d{12,}")


@dataclass(frozen=True)
class Cleaned:
    values: pa.Array
    type: ColumnType
    strays: tuple[str, ...] = ()
    """The few words in a column of numbers, which became missing values."""


def clean(name: str, column: pa.ChunkedArray, options: TaskOptions) -> Cleaned:
    """Read a column as numbers or dates if it can be, and otherwise as categories or text."""
    if options.kind == "string":
        text = column.combine_chunks()  # what is predicted may be a copy of it, spaces and all
        values = parsing.plain_numbers(text)
        return Cleaned(text, _words(text)) if values is None else Cleaned(values, "number")
    text = parsing.trimmed(column)

    def read(kind: ColumnType, strays: tuple[str, ...] = ()) -> Cleaned | None:
        present = parsing.without(text, frozenset(strays)) if strays else text
        values = parsing.read_as(kind, present, name, options.decimal, options.dates)
        return None if values is None else Cleaned(values, kind, strays)

    cleaned = None
    if not _are_codes(text, options.reading_version):
        cleaned = read("number")
        if cleaned is None and (strays := _few_strays(text)):
            cleaned = read("number", strays)
    cleaned = cleaned or read("date") or read(_words(text))
    assert cleaned
    return cleaned


def describe(name: str, values: pa.Array, kind: ColumnType) -> Column:
    distinct = count_distinct(values) - bool(values.null_count)
    return Column(name=name, type=kind, distinct=distinct, missing=values.null_count / len(values))


def codes(values: pa.Array) -> np.ndarray:
    """Encode the cells as integers. Missing values share one code."""
    return np.asarray(values.dictionary_encode(null_encoding="encode").indices)


def _are_codes(text: pa.Array, version: int) -> bool:
    """Whether the cells are codes, such as 00501, that would lose digits as numbers.

    A few very long numbers are outliers, not codes.
    """
    head = first_present(text, 100).unique().to_pylist()
    long = sum(bool(LONG.fullmatch(cell)) for cell in head)
    outliers = version > 1 and 4 * long < len(head)
    return any(map(PADDED.fullmatch, head)) or (any(map(TOO_LONG.fullmatch, head)) and not outliers)


def _words(text: pa.Array) -> ColumnType:
    """Choose between text and category. Text is long or has several words, and seldom repeats."""
    present = text.drop_null()
    sample = present.take(np.arange(0, len(present), len(present) // 2000 + 1))
    distinct = sample.unique()
    if not len(distinct) or len(distinct) < min(200, len(sample) / 2):
        return "category"
    spaces = pc.mean(pc.count_substring(distinct, " ")).as_py()
    return "text" if spaces >= 1.5 or pc.mean(pc.binary_length(distinct)).as_py() > 40 else "category"


def _few_strays(text: pa.Array) -> tuple[str, ...]:
    """The words among numbers, if they are so few that the column is worth more as numbers without them."""
    head = first_present(text, 1000)
    if len(head.unique()) < 20 or len(parsing.strays(head)) > len(head) / 20:
        return ()
    strays = parsing.strays(text)
    return (
        tuple(strays.unique().to_pylist())
        if len(strays.unique()) <= 10 and len(strays) <= len(text) / 20
        else ()
    )
