"""Features made from numbers and dates."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    FIRST_NUMBER,
    LAST_NUMBER,
    NOT_NUMBERS,
    RECIPE,
    WEIGHT,
    Array,
    Learnt,
)

SCREEN: int = 500  # how many numbers are kept
WITH_GAPS: list[str] = []


def strongest(values: Array, count: int, goal: Array, weight: Array) -> Array:
    """Find the columns that move most with the target."""
    frame = pd.DataFrame(values)
    values = ((frame - frame.mean()) / frame.std().replace(0, np.nan)).fillna(0).to_numpy()
    goal = goal - np.average(goal, axis=0, weights=weight)
    if WEIGHT:
        goal = goal * weight[:, None]
    return np.argsort(-np.square(values.T @ goal).sum(axis=1))[:count]


def number_columns(rows: pd.DataFrame, goal: Array, weight: Array) -> pd.Index:
    """Name the columns of numbers to learn from."""
    names = rows.columns[rows.columns.slice_indexer(FIRST_NUMBER, LAST_NUMBER)]
    if NOT_NUMBERS:
        names = names.drop(NOT_NUMBERS)
    if RECIPE.get("screen"):
        return names[strongest(rows[names].to_numpy(np.float32), SCREEN, goal, weight)]
    return names


def date_parts(column: pd.Series) -> Array:
    """Give the days since 2000, and the place in the calendar."""
    when = pd.to_datetime(pd.Index(column), format="ISO8601", utc=True, errors="coerce").tz_localize(None)
    days = (when.to_numpy() - np.datetime64("2000-01-01")) / np.timedelta64(1, "D")
    return np.column_stack([days, when.month, when.dayofweek, when.hour, when.day, when.dayofyear])


def date_spans(dates: list[Array]) -> list[Array]:
    """Give the days from each date to the next."""
    return [second[:, 0] - first[:, 0] for first, second in pairwise(dates)]


def date_levels(dates: list[Array]) -> list[Array]:
    """Give the date, month, weekday and hour as categories."""
    return [level for parts in dates for level in np.floor(parts[:, :4]).T]


def totals(values: Array, learnt: Learnt, training: bool) -> list[Array]:
    """Sum the columns that are often zero, as amounts are, and give each row's mean and spread."""
    if training:
        learnt["amounts"] = (values == 0).mean(axis=0) > 0.25
    amounts = values[:, learnt["amounts"]]
    sums = [np.nansum(amounts, axis=1), (amounts == 0).sum(axis=1)]
    return [*sums, np.nanmean(values, axis=1), np.nanstd(values, axis=1)]


def gaps(rows: pd.DataFrame, values: Array) -> Array:
    """Count each row's empty cells."""
    empty = [np.isnan(values)]
    if WITH_GAPS:
        empty += [pd.isna(rows[name].to_numpy()) for name in WITH_GAPS]
    return np.asarray(np.column_stack(empty).sum(axis=1))


def pairs(values: Array, learnt: Learnt, training: bool, goal: Array, weight: Array) -> list[Array]:
    """Combine the six numbers that move most with the target, two by two."""
    if training:
        learnt["strongest"] = strongest(values, 6, goal, weight)
    both = list(combinations(values[:, learnt["strongest"]].T, 2))
    if RECIPE["pairs"] == "differences":
        return [a - b for a, b in both] + [a + b for a, b in both]
    return [a / np.where(b == 0, np.nan, b) for a, b in both] + [a * b for a, b in both]


def repeated(values: Array, learnt: Learnt, training: bool) -> list[Array]:
    """Pick the numbers that repeat a lot, which may be codes rather than amounts."""
    if training:
        learnt["repeated"] = [2 < distinct < len(values) / 20 for distinct in pd.DataFrame(values).nunique()]
    return list(values[:, learnt["repeated"]].T)
