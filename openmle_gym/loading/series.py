"""Read a table as time series: find their time step, their forecast origins and the horizon."""

import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.loading.features import Features
from openmle_gym.rows import Rows
from openmle_gym.tables.column_names import find, listing
from openmle_gym.tables.column_types import codes
from openmle_gym.tables.io import TEXT
from openmle_gym.task import DAY, PER_YEAR, Forecast, TimeUnit
from openmle_gym.task_config import RawTask

Floats = NDArray[np.float64]

SPELLINGS: dict[TimeUnit, str] = {
    "month": r"^(\d{4}[-/ M]+|(19|20)\d\d)(0[1-9]|1[0-2])$",
    "quarter": r"^\d{4}[-/ ]?Q\d$",
    "week": r"^\d{4}[-/ ]?W?\d\d$",
}
"""Of periods such as 2024-01, 202401, 2024Q1 and 2024W05."""
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
HORIZONS = {4: 8, 7: 14, 12: 12, 24: 48, 52: 13}
"""The usual horizon, by the shortest season."""
OTHER_HORIZON = 6
MOST_REPEATS = 0.2
"""The largest share of the rows that may repeat another's series and time."""
REGULAR, JITTER = 0.9, 0.02
MOST_ROWS_FOR_A_HINT = 2_000_000


@dataclass(frozen=True)
class Series:
    """`numbers` give the series of the labelled rows and then of the test rows.

    `times` give each labelled row's step, counted so that all series have their forecast origin at one step.
    """

    forecast: Forecast
    numbers: Rows
    times: Rows
    notes: tuple[str, ...]


def read_series(raw: RawTask, features: Features, time: str | None) -> Series | None:
    """Read the rows as series in this time column, if the user says so or if there is no other feature."""
    config, rows = raw.config, len(raw.train)
    asked = bool(config.series or config.horizon)
    if time is None:
        if asked:
            raise InputError(
                f"--{'series' if config.series else 'horizon'} needs the time column; give --time"
            )
        return None
    if not (asked or _is_lone_series(raw, features, time)):
        return None
    keys = tuple(dict.fromkeys(find(name, raw.train.column_names, "series column") for name in config.series))
    if time in keys:
        raise InputError(f"{time!r} cannot be both the time column and a series column")
    values, numbers = _complete(features, time, "time"), _numbers(features, keys, time)
    unit, step, clock = _clock(values, numbers[:rows], time)
    offset = float(clock[:rows].max() % step)
    steps = np.floor((clock - offset) / step + 0.5).astype(np.int64)
    steps -= steps.min()
    repeats = rows - len(np.unique(numbers[:rows] * (steps.max() + 1) + steps[:rows]))
    if not asked and (repeats or rows < REGULAR * 5 / 7 * np.ptp(steps[:rows])):  # Weekends may be missing.
        return None
    if repeats > MOST_REPEATS * rows:
        raise InputError(
            f"{repeats:,} of {rows:,} rows repeat another's {listing([*keys, time])}; "
            "give --series for each column that tells the series apart"
        )
    count = int(numbers[:rows].max()) + 1
    forecast = Forecast(series=keys, time=time, unit=unit, step=step, offset=offset, horizon=1, count=count)
    forecast, times, note = _align(forecast, numbers, steps, rows, config.horizon)
    repeated = f"{repeats:,} rows repeat another's series and time step."
    return Series(forecast, numbers, times, (note, *[repeated] * bool(repeats)))


def mase_scales(series: Series, y_true: Floats) -> Floats:
    """Give each row its series' mean absolute error under the seasonal naive forecast, on the labelled rows.

    A labelled row's leaves out the last horizon, unless nothing else is left: those rows are sealed, and a
    jump in them would shrink its own error. A series that has no such error, being new, short or constant,
    gets the median of the others.
    """
    numbers, lag = series.numbers[: len(y_true)], series.forecast.mase_lag
    keys = numbers * (series.times.max() + lag + 1) + series.times
    order = keys.argsort()
    earlier = order[keys[order].searchsorted(keys - lag)]
    paired = keys[earlier] == keys - lag
    errors = np.abs(y_true - y_true[earlier]).reshape(len(y_true), -1)

    def means(kept: NDArray[np.bool_]) -> Floats:
        counts = np.bincount(numbers[kept], minlength=series.numbers.max() + 1)
        totals = np.column_stack([np.bincount(numbers[kept], each, len(counts)) for each in errors[kept].T])
        return np.asarray(totals / np.maximum(counts, 1)[:, None])

    whole = means(paired)
    unsealed = means(paired & (series.times <= series.times.max() - series.forecast.horizon))
    unsealed = np.where(unsealed > 0, unsealed, whole)
    for column in (*whole.T, *unsealed.T):
        if not column.any():
            raise InputError(
                f"mase needs a series that differs from what it was {lag} step(s) before; use mae"
            )
        column[column == 0] = np.median(column[column > 0])
    scales = np.concatenate([unsealed[numbers], whole[series.numbers[len(y_true) :]]])
    return np.asarray(scales.reshape(-1, *y_true.shape[1:]))


def likely_series(features: Features, time: str, rows: int) -> list[str]:
    """Point out a category that has one row at a time, where chance would have given it more."""
    if not 200 <= rows <= MOST_ROWS_FOR_A_HINT or time not in features.values:
        return []
    times = codes(features.values[time][:rows]).astype(np.int64)
    for name in (name for name, kind in features.types.items() if kind == "category" and name != time):
        numbers = codes(features.values[name][:rows])
        cells = (int(numbers.max()) + 1) * (int(times.max()) + 1)
        dense = numbers.any() and rows <= cells <= 20 * rows
        if dense and len(np.unique(numbers * (times.max() + 1) + times)) == rows:
            return [
                f"Each {name!r} has one row at a time. To forecast them as series, give "
                f"--series {shlex.quote(name)} --time {shlex.quote(time)}."
            ]
    return []


def _is_lone_series(raw: RawTask, features: Features, time: str) -> bool:
    """Whether time is all that there is to predict from, and all test rows are later."""
    derived = {name for expansion in raw.expansions if expansion.column == time for name in expansion.names}
    if raw.config.reading_version < 3 or raw.config.extras or features.values.keys() - derived != {time}:
        return False
    values, rows = features.values[time], len(raw.train)
    tested = 1 < rows < len(values) and not values.null_count
    return tested and bool(pc.min(values[rows:]).as_py() > pc.max(values[:rows]).as_py())


def _complete(features: Features, name: str, role: str) -> pa.Array:
    if name not in features.values:
        raise InputError(
            f"the {role} column {name!r} must be a feature: not dropped, and in the test rows too"
        )
    if empty := features.values[name].null_count:
        raise InputError(f"the {role} column {name!r} is empty in {empty:,} rows; fill or remove them")
    return features.values[name]


def _numbers(features: Features, keys: tuple[str, ...], time: str) -> Rows:
    """Number the series in order of appearance, so that those with no labelled row come last."""
    numbers = np.zeros(len(features.values[time]), np.int64)
    for name in keys:
        own = codes(_complete(features, name, "series"))
        numbers = codes(pa.array(numbers * (int(own.max()) + 1) + own)).astype(np.int64)
    return numbers


def _clock(values: pa.Array, numbers: Rows, name: str) -> tuple[TimeUnit, float, Floats]:
    """Find the unit of time and the step in that unit, from the labelled rows. Give all times in the unit."""
    encoded = values.dictionary_encode()
    places, text = np.asarray(encoded.indices), encoded.dictionary.cast(TEXT)

    def spelled(pattern: str) -> bool:
        return not pc.match_substring_regex(text, pattern).false_count

    def read(unit: TimeUnit) -> tuple[Floats, Floats]:
        clock = (np.asarray(encoded.dictionary, float) if unit == "number" else _in_unit(text, unit))[places]
        order = np.lexsort((clock[: len(numbers)], numbers))
        gaps = np.diff(clock[order])[np.diff(numbers[order]) == 0]
        if not gaps.any():
            raise InputError(f"no series has labelled rows at two times in {name!r}, so none can be forecast")
        return clock, gaps[gaps > 0]

    unit: TimeUnit
    if pa.types.is_primitive(values.type):
        unit = "month" if spelled(SPELLINGS["month"]) else "second" if spelled(COMPACT_DATE) else "number"
    elif spelled(r"^\d{4}-\d\d-\d\d"):
        unit = "second"
    elif periods := [unit for unit, pattern in SPELLINGS.items() if spelled(pattern)]:
        unit = periods[0]
    else:
        raise InputError(f"the time column {name!r} must hold numbers or dates, such as 2024-01-31")
    clock, gaps = read(unit)
    step = _usual(gaps)
    if unit == "second" and step >= 28 * DAY and np.mean(gaps % step == 0) < REGULAR:
        clock, gaps = read("month")
        return "month", _usual(gaps), clock
    if unit == "second":  # Readings that are taken about every hour are hourly.
        whole = (size * round(step / size) for size in (DAY, 3600, 60))
        step = next((near for near in whole if abs(near / step - 1) < JITTER), step)
    return unit, step, clock


def _in_unit(text: pa.Array, unit: TimeUnit) -> Floats:
    import pandas as pd

    times = text.to_pandas()
    if unit == "second":
        return np.asarray((pd.to_datetime(times, format="ISO8601") - pd.Timestamp(0)).dt.total_seconds())
    return np.asarray(times.str.extract(r"(\d{4})\D*(\d\d?)").astype(float) @ [PER_YEAR[unit], 1])


def _usual(gaps: Floats) -> float:
    """The most common gap or, if times are so irregular that none is common, the median."""
    sizes, counts = np.unique(gaps.round(9), return_counts=True)
    return float(sizes[counts.argmax()] if counts.max() >= len(gaps) / 10 else np.median(gaps))


def _align(
    forecast: Forecast, numbers: Rows, steps: Rows, rows: int, horizon: int | None
) -> tuple[Forecast, Rows, str]:
    """Settle the horizon, count the labelled rows' steps up to their origins, and say what was found."""
    labelled, tested = slice(rows), slice(rows, None)
    ends = _latest(numbers[labelled], steps[labelled], forecast.count)
    starts = steps.max() - _latest(numbers[labelled], steps.max() - steps[labelled], forecast.count)
    reach = _latest(numbers[tested], steps[tested], numbers.max() + 1)[: forecast.count]
    if len(steps) > rows:
        _check_test_rows(forecast, numbers[tested], steps[tested], ends)
        # On a shared calendar, a series' later rows would tell of the others' future.
        shared = steps[tested].min() > ends.max()
        origins = np.maximum(ends, ends.max() if shared else ends[reach >= 0].min())
        wanted = horizon or int(np.quantile((reach - origins)[reach > origins], 0.9, method="higher"))
        source = ", as the test rows do"
    else:
        wanted = horizon or HORIZONS.get(min(forecast.seasons, default=0), OTHER_HORIZON)
        origins = np.full_like(ends, ends.max()) if np.median(ends) > ends.max() - wanted else ends
        source = " (--horizon changes it)"
    third = max(1, int(np.median((origins - starts + 1)[ends > origins - wanted])) // 3)
    if wanted > third:
        source = f", as the series are too short for {wanted:,}. Forecasts that reach further will be worse"
    elif horizon:
        source = ""
    forecast = forecast.model_copy(update={"horizon": min(wanted, third)})
    times = steps[labelled] - origins[numbers[labelled]]
    note = (
        f"Forecasting {forecast.count:,} series in steps of {forecast.interval}. "
        f"Folds reach {forecast.horizon:,} step(s) ahead{source}."
    )
    return forecast, times - times.min(), note


def _check_test_rows(forecast: Forecast, numbers: Rows, steps: Rows, ends: Rows) -> None:
    known = numbers < forecast.count
    if not known.any():
        raise InputError(
            f"no test row's {listing(forecast.series)} has labelled rows; "
            "to predict for new ones, give --group in place of --series and --time"
        )
    if (early := steps[known] <= ends[numbers[known]]).mean() > 0.5:
        raise InputError(
            f"{early.sum():,} of {len(steps):,} test rows are no later by {forecast.time!r} than their "
            "series' labelled rows, so they are not forecasts; leave out --series and --horizon"
        )


def _latest(numbers: Rows, steps: Rows, count: int) -> Rows:
    """Each series' latest step, or -1 if it has none."""
    latest = np.full(count, -1)
    np.maximum.at(latest, numbers, steps)
    return latest
