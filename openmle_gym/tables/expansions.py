"""Expand a column of lists, or of times with a UTC offset, into several numeric columns."""

import ast
import itertools
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.tables import parsing
from openmle_gym.tables.chunks import first_present, map_chunks
from openmle_gym.tables.io import TEXT

MAX_POSITIONS = 10_000
MAX_TAGS = 100
USUAL = 0.9
"""If this share of the lists are of one length, a position means the same in each."""
STATISTICS = ("mean", "std", "min", "max", "first", "last")
CLOCK = ("utc_offset", "local_hour", "local_weekday")
OFFSET = (
    r"\d:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M)? ?(?:UTC|GMT)?"
    r"(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?(?:$| )"
)
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
WORD = re.compile(rf"{QUOTED}|-?\d+|null|None|nan")
WORDS = re.compile(rf"\[\s*(?:(?>{WORD.pattern})(?:\s*,\s*|\s+|(?=\])))*+\]")


class Expansion(Record):
    """How one of the user's columns becomes several."""

    column: str
    names: tuple[str, ...] = ()
    """One for each of `parts`."""
    kind: Literal["numbers", "words", "clock"]
    positions: int = 0
    varying: bool = False
    """Whether the lists' lengths differ."""
    tags: tuple[str, ...] = ()
    complete: bool = False
    """Whether the new columns say all that the lists do."""

    @property
    def parts(self) -> list[str]:
        """The suffix of each new column's name."""
        if self.kind == "clock":
            return list(CLOCK)
        numbers = range(self.positions) or (STATISTICS if self.kind == "numbers" else ())
        tags = (re.sub(r"\W+", "_", tag)[:40].strip("_") for tag in self.tags)
        return [*map(str, numbers), *["count"] * self.varying, *(f"has_{tag}" for tag in tags)]


def plan(name: str, columns: Sequence[pa.ChunkedArray], order: str | None) -> Expansion | None:
    """Decide how to expand a column, if at all, from its cells in each table.

    `order` says whether day or month comes first.
    """
    head = [cell.strip() for cell in first_present(columns[0], 20).to_pylist()]
    head = [cell for cell in head if cell and cell not in parsing.MISSING]
    if head and all(cell.startswith("[") and cell.endswith("]") for cell in head):
        return _plan_lists(name, pa.concat_arrays([_present(column) for column in columns]))
    if parsing.look_like_dates(columns[0]) and any(any(map_chunks(_has_offsets, c)) for c in columns):
        try:
            dated = all(_clock(_present(column), order, name) for column in columns)
        except InputError:
            return None
        return Expansion(column=name, kind="clock") if dated else None
    return None


def expand(
    expansion: Expansion, column: pa.ChunkedArray, decimal: str | None, order: str | None
) -> list[pa.Array]:
    """Compute a column for each part, as text with the table's own decimal mark."""
    text = _present(column)
    if expansion.kind == "clock":
        parts, what = _clock(text, order, expansion.column), "dates"
    else:
        parts, what = _list_parts(expansion, text), f"lists of {expansion.kind}"
    if parts is None:
        raise InputError(
            f"column {expansion.column!r} held {what} in training; give it {what}, spelled one way"
        )
    texts = [part.cast(TEXT) for part in parts]
    return [pc.replace_substring(part, ".", ",") for part in texts] if decimal == "," else texts


def _present(column: pa.ChunkedArray) -> pa.Array:
    return parsing.without(parsing.trimmed(column), parsing.MISSING)


def _plan_lists(name: str, text: pa.Array) -> Expansion | None:
    text = text.drop_null()
    if (lists := _number_lists(text)) is not None and len(lists.values):
        lengths = np.asarray(pc.list_value_length(lists))
        counts = np.bincount(lengths[lengths > 0])
        usual, varying = int(counts.argmax()), bool(np.count_nonzero(counts) > 1)
        if counts[usual] >= USUAL * counts.sum() and usual <= MAX_POSITIONS:
            complete = usual == lengths.max()
            return Expansion(column=name, kind="numbers", positions=usual, varying=varying, complete=complete)
        # Whole numbers that no list repeats are likely to be ids.
        ids = _word_lists(text) or []
        sets = all(len(set(each)) == len(each) for each in ids if each)
        return Expansion(column=name, kind="numbers", varying=True, tags=_most_common(ids) if sets else ())
    if (words := _word_lists(text)) is None or not any(words):
        return None
    tags = _most_common(words)
    known = set(tags)
    complete = all(len(known.intersection(each)) == len(each) for each in words if each)
    return Expansion(column=name, kind="words", varying=True, tags=tags, complete=complete)


def _most_common(lists: Sequence[list[str] | None]) -> tuple[str, ...]:
    counts = Counter(itertools.chain.from_iterable(set(each or ()) for each in lists))
    repeated = sorted((-count, tag) for tag, count in counts.items() if count > 1)
    return tuple(sorted(tag for _, tag in repeated[:MAX_TAGS]))


def _number_lists(text: pa.Array) -> pa.Array | None:
    """Parse lists of numbers as JSON, Python or NumPy writes them. Nested lists are flattened."""
    if pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")).false_count:
        return None
    if pc.match_substring(text, "np.").true_count:
        text = pc.replace_substring_regex(text, r"np\.\w+\(([^)]*)\)", r"\1")
    for mark in "[],":
        text = pc.replace_substring(text, mark, " ")
    lists = pc.ascii_split_whitespace(parsing.trimmed(text))
    numbers = parsing.plain_numbers(parsing.without(lists.flatten(), parsing.PANDAS_MISSING))
    if numbers is None:
        return None
    return pa.ListArray.from_arrays(lists.offsets, numbers, mask=text.is_null())


def _word_lists(text: pa.Array) -> list[list[str] | None] | None:
    """Parse lists of words as JSON, Python or NumPy writes them."""
    lists: list[list[str] | None] = []
    for cell in text.to_pylist():
        cell = cell and re.sub(rf"np\.\w+\(({WORD.pattern})\)", r"\1", cell)
        if cell and not WORDS.fullmatch(cell):
            return None
        items = (item for item in WORD.findall(cell or "") if item not in parsing.PANDAS_MISSING)
        lists.append(list(map(_word, items)) if cell else None)
    return lists


def _word(item: str) -> str:
    word = item.strip(item[0]) if item[0] in "\"'" else item
    if "\\" in item:
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            word = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    return unicodedata.normalize("NFC", word.strip()).encode(errors="replace").decode()


def _list_parts(expansion: Expansion, text: pa.Array) -> list[pa.Array] | None:
    parts = []
    if expansion.kind == "numbers":
        if (lists := _number_lists(text)) is None:
            return None
        parts = _positions(expansion, lists) if expansion.positions else _statistics(lists)
        parts += [pc.list_value_length(lists)] * expansion.varying
    if expansion.kind == "words" or expansion.tags:
        if (words := _word_lists(text)) is None:
            return None
        lists = pa.array(words, pa.list_(TEXT))
        parts += [pc.list_value_length(lists)] * (expansion.kind == "words") + _tags(expansion.tags, lists)
    return parts


def _positions(expansion: Expansion, lists: pa.Array) -> list[pa.Array]:
    starts, lengths = np.asarray(lists.offsets)[:-1], np.diff(lists.offsets)
    if not expansion.varying and (others := set(lengths.tolist()) - {0, expansion.positions}):
        raise InputError(
            f"column {expansion.column!r} held lists of {expansion.positions:,} numbers in training, "
            f"but here has one of {min(others):,}"
        )
    return [lists.values.take(pa.array(starts + n, mask=lengths <= n)) for n in range(expansion.positions)]


def _statistics(lists: pa.Array) -> list[pa.Array]:
    numbers = lists.flatten().cast(pa.float64(), safe=False)
    items = pa.table({"row": pc.list_parent_indices(lists), "x": numbers})
    wanted = [("x", "stddev" if name == "std" else name) for name in STATISTICS]
    found = items.group_by("row", use_threads=False).aggregate(wanted)
    rows = pc.index_in(pa.array(np.arange(len(lists))), found["row"])
    return [found[f"x_{name}"].combine_chunks().take(rows) for _, name in wanted]


def _tags(tags: tuple[str, ...], lists: pa.Array) -> list[pa.Array]:
    marks = np.zeros((len(tags) + 1, len(lists)), np.int8)
    which = pc.index_in(lists.flatten(), pa.array(tags, TEXT)).fill_null(len(tags))
    marks[np.asarray(which), np.asarray(pc.list_parent_indices(lists))] = 1
    return [pa.array(column, mask=np.asarray(lists.is_null())) for column in marks[:-1]]


def _has_offsets(cells: pa.Array) -> bool:
    """Whether some time is not in UTC. Matching is many times faster than parsing, so that comes first."""
    if not pc.match_substring_regex(cells, r":\d\d.*[-+]\d\d").true_count:
        return False
    return bool(_offsets(_present(cells)).fill_null(0).to_numpy().any())


def _offsets(text: pa.Array) -> pa.Array:
    """Parse each time's UTC offset, in minutes."""
    found = pc.extract_regex(text, OFFSET)
    hours, minutes = (pc.struct_field(found, name) for name in ("hours", "minutes"))
    size = pc.add(
        pc.multiply(pc.utf8_slice_codeunits(hours, 1).cast(pa.int64()), 60),
        pc.utf8_lpad(minutes, 1, "0").cast(pa.int64()),
    )
    signed = pc.if_else(pc.starts_with(hours, "-"), pc.negate(size), size)
    return pc.if_else(pc.match_substring_regex(text, r"\d ?(Z|UTC|GMT)$"), 0, signed)


def _clock(text: pa.Array, order: str | None, name: str) -> list[pa.Array] | None:
    """Compute the `CLOCK` columns. A time with no zone has no offset, and is its own local time."""
    if text.null_count == len(text):
        return [text] * len(CLOCK)
    if (instants := parsing.dates(text, order, name) or parsing.dates(text, None, name)) is None:
        return None
    offsets = _offsets(text)
    local = pc.add(
        instants.cast(pa.timestamp("us")), pc.multiply(offsets.fill_null(0), 60).cast(pa.duration("s"))
    )
    return [pc.divide(offsets, 60.0), pc.hour(local), pc.day_of_week(local)]
