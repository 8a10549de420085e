"""Find what every split must respect: groups of rows that stay together, or the order of time."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.loading import units
from openmle_gym.loading.features import Features
from openmle_gym.loading.ids.side_tables import Extras
from openmle_gym.loading.series import Series, likely_series, read_series
from openmle_gym.rows import Rows
from openmle_gym.tables import column_types, parsing
from openmle_gym.tables.column_names import find
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.task_config import RawTask

CALENDAR = re.compile(r"(?i)year|date|timestamp")
"""Names under which a number is a date."""


@dataclass(frozen=True)
class Grouping:
    """Each labelled row's group (`units`) or its rank in time (`times`). At most one is set."""

    units: Rows | None = None
    times: Rows | None = None
    notes: tuple[str, ...] = ()
    series: Series | None = None


def read_grouping(raw: RawTask, features: Features, id: str | None, extras: Extras) -> Grouping:
    """Use the given group or time column, or else infer one. Without a time, duplicates share a group."""
    config, train = raw.config, raw.train
    time, notes = None, []
    if config.time not in (None, "none"):
        if config.group:
            raise InputError("give --group or --time, not both: a group's rows lie on both sides of a date")
        time = find(config.time or "", train.column_names, "time column")
    elif not config.time and not config.group and (time := _likely_time(features, len(train))):
        notes.append(f"Folds go forward in time by {time!r} (--time none turns that off).")
    if series := read_series(raw, features, time):
        return Grouping(times=series.times, notes=(*notes, *series.notes), series=series)
    if time is not None:
        times = _times(raw, time) if config.time else _ranks(features.values[time][: len(train)])
        return Grouping(times=times, notes=(*notes, *likely_series(features, time, len(train))))
    groups = None
    known = [values[: len(train)] for values in features.values.values()]
    copies = units.copies([*known, *extras.first_cells(len(train))], len(train))
    if copies is not None:
        repeats = len(train) - copies.max() - 1
        notes.append(f"Copies stay in one fold: {repeats:,} of {len(train):,} rows repeat another.")
    if config.group:
        groups = units.groups(parsing.trimmed(train[find(config.group, train.column_names, "group column")]))
    elif id in train.column_names and (groups := _shared_ids(parsing.trimmed(train[id]))) is not None:
        notes.append(f"Some rows share their {id!r}; they stay in one fold.")
    return Grouping(units=units.join(groups, copies), notes=tuple(notes))


def _shared_ids(ids: pa.Array) -> Rows | None:
    """Number the rows by their ids; None if no two have the same."""
    repeats = count_distinct(ids) - bool(ids.null_count) < len(ids) - ids.null_count
    return units.groups(ids) if repeats else None


def _times(raw: RawTask, name: str) -> Rows:
    cleaned = column_types.clean(name, raw.train[name], raw.config)
    values, kind = cleaned.values, cleaned.type
    # Periods such as 2024-01 and 2024Q1 sort as text.
    if (
        kind not in ("number", "date")
        and pc.match_substring_regex(values, r"^\d{4}[-/ ]?(Q\d|[MW]?\d\d)$").false_count
    ):
        raise InputError(f"the time column {name!r} must hold numbers or dates, such as 2024-01-31")
    if values.null_count:
        raise InputError(
            f"the time column {name!r} is empty in {values.null_count:,} rows; fill or remove them"
        )
    return _ranks(values)


def _likely_time(features: Features, rows: int) -> str | None:
    """Find a date column by which all test rows come later or, with no test rows, the table is sorted."""
    for name, values in features.values.items():
        dated = features.types[name] == "date" or (
            features.types[name] == "number" and CALENDAR.fullmatch(name)
        )
        if not dated or values.null_count:
            continue
        if len(values) > rows:
            ordered = pc.min(values[rows:]).as_py() >= pc.max(values[:rows]).as_py()
        else:
            ordered = not all(
                compare(values[1:], values[:-1]).true_count for compare in (pc.less, pc.greater)
            )
        if ordered and count_distinct(values[:rows]) >= 20:
            return name
    return None


def _ranks(values: pa.Array) -> Rows:
    if pa.types.is_large_string(values.type):
        with suppress(pa.ArrowInvalid):  # Times sort many times faster than their texts.
            values[:20].cast(pa.timestamp("us"))
            values = values.cast(pa.timestamp("us"))
    return np.asarray(pc.rank(values, tiebreaker="dense"), np.int64)
