"""Parse numbers and dates from text, and raise `InputError` where the text is ambiguous."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.tables.chunks import combined, first_present, map_chunks
from openmle_gym.tables.io import NULL, TEXT
from openmle_gym.task import ColumnType

PANDAS_MISSING = frozenset(
    {"#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A"}
    | {"NA", "NULL", "NaN", "None", "n/a", "nan", "null"}
)
"""What `pandas.read_csv` reads as a missing value."""
MISSING = PANDAS_MISSING | {"na", "n.a.", "none", "NaT", "?", "-", "--", "\u2013", "\u2014", ".", "\\N"}
MISSING |= {"#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?"}
"""What stands for a missing value among numbers or dates."""

MAX_CATEGORIES = 10_000
"""In a column with more categories, spellings are not compared between tables."""

HEAD = 1000
"""The cells that are tried first, so that a column of another type is not read to its end."""

NUMBER = r"^[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?$"
UNITS = r"[\p{Sc}%]"
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b|\d{4}[-/.]\d\d?[-/.]\d|.*\b[A-Za-z]{3,9}\b.*\d\d")
DAY_AND_MONTH = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b")
ORDERS: tuple[Literal["dmy", "mdy"], ...] = ("dmy", "mdy")
DATE_UNITS = {pa.date32(): 86_400_000_000, pa.timestamp("s"): 1_000_000, pa.timestamp("us"): 1}
"""In microseconds. Times are written in the coarsest that loses nothing."""
PLAIN_DAY = r"(1[7-9]|2[01])\d\d-\d\d-\d\d"
"""In a year that nanoseconds can count to."""
PLAIN_TIMES = {
    "ISO8601": (rf"^{PLAIN_DAY}([T ]\d\d:\d\d(:\d\d(\.\d{{1,9}})?)?)?$", None),
    "%Y-%m-%d %H:%M:%S %Z": (rf"^{PLAIN_DAY} \d\d:\d\d:\d\d UTC$", -len(" UTC")),
}
"""For a layout, the cells that Arrow reads just as pandas does but far faster, and where their time ends."""


def trimmed(column: Any) -> pa.Array:
    """Strip the spaces around each cell, and make empty cells null."""

    def trim(chunk: pa.Array) -> pa.Array:
        cells = pc.utf8_trim_whitespace(chunk)
        empty = pc.equal(pc.binary_length(cells), 0)
        return pc.if_else(empty, NULL, cells) if empty.true_count else cells

    if all(map_chunks(_is_trimmed, column)):
        return combined(column)
    return _joined(map_chunks(trim, column))


def without(cells: pa.Array, markers: frozenset[str]) -> pa.Array:
    """Make null the cells that are one of `markers`."""
    marked = pc.is_in(cells, pa.array(markers, TEXT))
    return pc.if_else(marked, NULL, cells) if pc.any(marked).as_py() else cells


def plain_numbers(cells: pa.Array) -> pa.Array | None:
    """Cast to numbers, or return None. Infinities and NaN become null.

    They are integers if all are whole, so that long ones keep their digits.
    """
    for kind in (pa.int64(), pa.float64()):
        try:
            values = _cast(cells, kind)
        except pa.ArrowInvalid:
            continue
        if kind == pa.int64() or not (finite := pc.is_finite(values)).false_count:
            return values
        return pc.if_else(finite, values, None)
    return None


def numbers(cells: pa.Array, decimal: str | None, name: str) -> pa.Array | None:
    """The cells as numbers, or None if some are not. `decimal` is the table's decimal mark, if known."""
    if decimal != "," and (values := plain_numbers(cells)) is not None:
        return values
    if not _look_numeric(cells[:50]):
        return None
    if len(cells) > HEAD and numbers(cells[:HEAD], decimal or ".", name) is None:
        return None
    encoded = without(cells, MISSING).dictionary_encode()
    distinct = encoded.dictionary
    point, comma = spelled_numbers(distinct, "."), spelled_numbers(distinct, ",")
    if point is None or comma is None:
        values = comma if point is None else point
        return None if values is None else values.take(encoded.indices)
    commas = distinct.filter(pc.match_substring(distinct, ","))
    if decimal is None and len(commas):
        raise InputError(
            f"in column {name!r}, {commas[0].as_py()!r} has two readings; give the decimal mark: "
            "--decimal . or --decimal ,"
        )
    return (comma if decimal == "," else point).take(encoded.indices)


def read_as(
    kind: ColumnType, cells: pa.Array, name: str, decimal: str | None, order: str | None
) -> pa.Array | None:
    """Trimmed cells in the one spelling that programs get for this type, or None if some are not of it."""
    if kind == "number":
        values = numbers(cells, decimal, name)
        return None if values is None else _narrow(values)
    if kind == "date":
        return dates(cells, order, name)
    if kind == "category" and pc.string_is_ascii(cells).false_count:
        return pc.utf8_normalize(pc.replace_substring(cells, "\u00a0", " "), "NFC")
    return cells


def spelled_as(cells: pa.Array, known: pa.Array) -> pa.Array:
    """Restore `known` categories that another program has respelled: TRUE for true, 501 for 00501.

    Nothing changes where those differences tell known categories apart, or the cells use both spellings.
    """

    def keys(text: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(pc.utf8_lower(text), r"^0*(\d+)(\.0)?$", r"\1")

    if pc.is_in(cells, known).true_count + cells.null_count == len(cells):
        return cells
    if len(keys(known).unique()) < len(known):
        return cells
    distinct = cells.unique()
    unused = known.filter(pc.invert(pc.is_in(known, distinct)))
    restored = pc.coalesce(unused.take(pc.index_in(keys(distinct), keys(unused))), distinct)
    return restored.take(pc.index_in(cells, distinct))


def strays(cells: pa.Array) -> pa.Array:
    """Return the cells that are neither a number nor a missing value."""
    present = without(cells, MISSING).drop_null()
    return present.filter(pc.invert(pc.match_substring_regex(present, NUMBER)))


def decimal_mark(table: pa.Table) -> str | None:
    """Infer the table's decimal mark from columns that can be read in only one way; None if unclear."""
    marks = set()
    heads = [column.combine_chunks() for column in table.slice(0, 500).columns]
    if not pc.any(pc.match_substring_regex(pa.concat_arrays(heads), r"^[^\pL]*\d,\d[^\pL]*$")).as_py():
        return "."
    for head in heads:
        if _look_numeric(head):
            cells = without(trimmed(head), MISSING)
            readable = [mark for mark in ".," if spelled_numbers(cells, mark) is not None]
            marks.update(readable if len(readable) == 1 else [])
    return marks.pop() if len(marks) == 1 else None


def _is_trimmed(cells: pa.Array) -> bool:
    """Whether all cells surely are: none is empty, and each begins and ends in visible ASCII."""
    if cells.type != TEXT or len(cells) < HEAD:
        return False
    _, offsets, characters = cells.buffers()
    ends = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    present = np.asarray(cells.is_valid()) if cells.null_count else slice(None)
    firsts, lasts = ends[:-1][present], ends[1:][present] - 1
    signed = np.frombuffer(characters, np.int8)
    return bool((firsts <= lasts).all() and (np.minimum(signed[firsts], signed[lasts]) > ord(" ")).all())


def _narrow(values: pa.Array) -> pa.Array:
    """Cast whole numbers to the smallest integer type that holds them."""
    if values.null_count == len(values):
        return values
    low, high = (end.as_py() for end in pc.min_max(values).values())
    for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64()):
        if max(-low, high) < 2 ** (kind.bit_width - 1):
            try:
                return _cast(values, kind)
            except pa.ArrowInvalid:
                break
    return values


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast in chunks, since a cast that fails goes on to the end."""
    cells[:20].cast(kind)
    return _joined(map_chunks(lambda chunk: chunk.cast(kind), cells))


def _joined(parts: Iterable[pa.Array]) -> pa.Array:
    return combined(pa.chunked_array(list(parts)))


def _look_numeric(cells: pa.Array) -> bool:
    return all(cell in MISSING or not re.search(r"[^\W\deE]", cell) for cell in cells.drop_null().to_pylist())


def spelled_numbers(cells: pa.Array, decimal: str) -> pa.Array | None:
    """Parse numbers with thousands marks, currency and per cent signs, and accountants' brackets."""
    thousands = "[" + ("," if decimal == "." else ".") + " '\u2019]"
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), rf"\s*{UNITS}\s*|^\+", "")
    cells = pc.replace_substring_regex(
        pc.replace_substring(cells, "\u2212", "-"), r"^\((.*)\)$|^(.+)-$", r"-\1\2"
    )
    grouped = rf"[1-9]\d{{0,2}}({thousands}\d{{3}})+|[1-9]\d?({thousands}\d\d)+{thousands}\d{{3}}"
    pattern = rf"^-?((\d*|{grouped})([{decimal}]\d*)?([eE][-+]?\d+)?|[iI]nf(inity)?)$"
    if pc.match_substring_regex(cells, pattern).false_count:
        return None
    return plain_numbers(pc.replace_substring(pc.replace_substring_regex(cells, thousands, ""), ",", "."))


def look_like_dates(cells: pa.Array | pa.ChunkedArray) -> bool:
    head = [cell for cell in first_present(cells, 20).to_pylist() if cell not in MISSING]
    return bool(head) and all(len(cell) < 45 and DATE.match(cell.strip()) for cell in head)


def has_order(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether these dates begin with day and month as numbers, in one order or the other."""
    return any(DAY_AND_MONTH.match(cell.strip()) for cell in first_present(cells, HEAD).to_pylist())


def dates(cells: pa.Array, order: str | None, name: str) -> pa.Array | None:
    """The cells in ISO 8601, which sorts as time does, or None if some are not dates. Zones become UTC."""
    if not look_like_dates(cells):
        return None
    cells = without(cells, MISSING)
    readings = []
    for layout in _layouts(first_present(cells, 1)[0].as_py(), order):
        with suppress(ValueError):
            _times(first_present(cells, 20), layout)
            readings.append(_joined(map_chunks(partial(_times, layout=layout), cells)))
    if not readings:
        return None
    if (differs := pc.not_equal(readings[0], readings[-1])).true_count:
        raise InputError(
            f"in column {name!r}, {cells.filter(differs)[0].as_py()!r} has two readings; say which comes "
            "first, day or month: --dates dmy or --dates mdy"
        )
    ticks = readings[0].cast(pa.int64()).fill_null(0).to_numpy()
    unit = next(
        kind
        for kind, step in DATE_UNITS.items()
        if not (ticks[:HEAD] % step).any() and not (ticks % step).any()
    )
    return _joined(map_chunks(lambda chunk: chunk.cast(unit).cast(TEXT), readings[0]))


def _times(cells: pa.Array, layout: str) -> pa.Array:
    """Parse times of one layout into microseconds of UTC. Raises `ValueError` if some are not of it."""
    pattern, end = PLAIN_TIMES.get(layout, (None, None))
    if pattern and not pc.match_substring_regex(cells, pattern).false_count:
        with suppress(pa.ArrowInvalid):
            times = (pc.utf8_slice_codeunits(cells, 0, end) if end else cells).cast(pa.timestamp("ns"))
            return pa.array(times.to_numpy(zero_copy_only=False).astype("M8[us]"), from_pandas=True)
    import pandas as pd

    encoded = cells.dictionary_encode()
    stamps = pd.to_datetime(encoded.dictionary.to_pandas(), format=layout, errors="coerce", utc=True)
    if stamps.isna().any():
        raise ValueError(f"not all are times as {layout}")
    return pa.array(stamps.dt.tz_localize(None).to_numpy("datetime64[us]")).take(encoded.indices)


def _layouts(example: str, order: str | None) -> list[str]:
    """List the `strptime` formats that the example may be in."""
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d-\d\d($|[T ][\d:.]+(Z|[-+][\d:]+)?$)", example):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):
        if found := DAY_AND_MONTH.match(example):
            mark, year = found[1], "%Y" if len(found[2]) == 4 else "%y"
            guess = guess_datetime_format("2001-02-03" + example[found.end() :])
            orders = [order] if order else ["dmy"] if mark == "." else ["dmy", "mdy"]
            starts = [mark.join([f"%{each[0]}", f"%{each[1]}", year]) for each in orders]
            return [start + guess.removeprefix("%Y-%m-%d") for start in starts] if guess else []
        guess = guess_datetime_format(re.sub(r"\b(\d\d?-[A-Za-z]{3}-)(\d\d)$", r"\g<1>20\2", example))
    if not guess or "%Y" not in guess:
        return []
    if not re.search(r"\d{4}", example):
        guess = guess.replace("%Y", "%y")
    return list(dict.fromkeys([guess, guess.replace("%B", "%b"), guess.replace("%b", "%B")]))
