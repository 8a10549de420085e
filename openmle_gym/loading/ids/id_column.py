"""Find the id column, and give programs ids that leak nothing about their rows."""

import re
from collections.abc import Container

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.loading.sample_weights import weight_name
from openmle_gym.tables import parsing
from openmle_gym.tables.column_names import find
from openmle_gym.tables.column_types import Cleaned
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.tables.io import TEXT
from openmle_gym.task_config import RawTask

ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|uid|uuid)|id[\W_].*|index|row_?(names|id)?|Unnamed: 0)|.*[a-z](Id|ID)"
)


TIME_NAME = re.compile(r"(?i)(.*[\W_])?(year|date|time|timestamp|month|week|day|period|age)")
"""Names of time columns, which may go up by one from row to row without being row counters."""


def id_name(raw: RawTask, targets: tuple[str, ...]) -> str | None:
    """Find the id column: the one given, the sample's first, or one that looks like an id."""
    train, test, config = raw.train, raw.test, raw.config
    taken = (*targets, weight_name(raw))
    shared = [name for name in (train if test is None else test).column_names if name not in taken]
    if config.id is not None:
        return find(config.id, shared, "id column")
    if raw.sample is not None and raw.sample.column_names[0] in shared:
        return str(raw.sample.column_names[0])
    named = [name for name in shared if ID_NAME.fullmatch(name)]
    shares = {}
    for name in [*named, *shared[:1]]:
        if name in train.column_names and name not in config.files:
            text = parsing.trimmed(train[name]).drop_null()
            shares[name] = count_distinct(text) / len(train)
            if shares[name] == 1 and (name in named or _looks_like_ids(name, text)):
                return str(name)
    # Rows may have been repeated, ids and all; but in a series, a repeated id says whose row it is.
    series = config.time or config.group
    for name in named:
        if shares.get(name, 1) >= (0.2 if name.lower() == "id" and not series else 0.9):
            return str(name)
    return None


def names_rows(name: str, column: Cleaned, rows: int) -> bool:
    """Whether a column only identifies rows: it counts them, or is named as an id and differs in each."""
    values = column.values[:rows]
    coded = column.type == "category" or pa.types.is_integer(values.type)
    return _counts(name, values) or bool(
        coded and ID_NAME.fullmatch(name) and 10 <= rows == count_distinct(values)
    )


def _counts(name: str, values: pa.Array) -> bool:
    if (
        TIME_NAME.fullmatch(name)
        or len(values) < 10
        or values.null_count
        or not pa.types.is_integer(values.type)
    ):
        return False
    return bool((np.diff(values.to_numpy().astype(np.int64)) == 1).all())


def _looks_like_ids(name: str, text: pa.Array) -> bool:
    if (values := parsing.plain_numbers(text)) is not None:
        return _counts(name, values)
    coded = not pc.match_substring_regex(text, r"^[A-Za-z]+[-_]?\d+$|^[-0-9a-f]{16,}$").false_count
    return coded and len(text) >= 10


def whole_column(raw: RawTask, name: str) -> pa.Array | None:
    """Return a column for the labelled rows and then the test rows; None unless both tables have it."""
    tables = [table for table in (raw.train, raw.test) if table is not None]
    if any(name not in table.column_names for table in tables):
        return None
    return parsing.trimmed(
        pa.chunked_array([chunk for table in tables for chunk in table[name].chunks], TEXT)
    )


def free_name(name: str, taken: Container[str | None]) -> str:
    """Prefix the name with `row_` until it is not taken."""
    while name in taken:
        name = f"row_{name}"
    return name


def shuffle_ids(ids: pa.Array | None, places: NDArray[np.int64]) -> pa.Array:
    """Reassign the user's ids at random, so that they keep their form and lose their meaning.

    Ids that collide, or that pandas would not write back as it read them, are replaced by plain numbers.
    """
    return ids.take(places) if ids is not None and _are_distinct_words(ids) else pa.array(places + 1)


def as_staged(ids: pa.Array) -> pa.Array | None:
    """Return the ids in a type that can name staged rows; None if they collide or pandas would alter them."""
    if _are_distinct_words(ids):
        return ids
    whole = pc.match_substring_regex(ids, r"^(0|[1-9]\d{0,14})$").true_count
    return ids.cast(pa.int64()) if whole == len(ids) == count_distinct(ids) else None


def _are_distinct_words(ids: pa.Array) -> bool:
    if ids.null_count or count_distinct(ids) < len(ids):
        return False
    numeric = pc.match_substring_regex(ids, parsing.NUMBER).true_count
    return bool(numeric < len(ids) / 2 and not parsing.without(ids, parsing.PANDAS_MISSING).null_count)
