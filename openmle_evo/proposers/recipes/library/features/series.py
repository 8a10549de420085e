"""Time series as a matrix: a row for each series, whose last column is that series' last known step."""

from typing import Any

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import Array, Learnt

SERIES: list[str] = []
TIME: str = ""
STEP: float = 1
OFFSET: float = 0
PER_YEAR: int = 12
HORIZON: int = 1  # steps
CALENDAR: list[int] = []  # the seasons that the step suggests
UNIT: str = "number"


def time_steps(rows: pd.DataFrame) -> Array:
    if UNIT == "number":
        clock = rows[TIME].to_numpy(float)
    else:
        codes, times = pd.factorize(rows[TIME])
        if UNIT == "second":
            dates = pd.to_datetime(times.astype(str), format="ISO8601")
            clock = (dates - pd.Timestamp(0)).total_seconds().to_numpy()[codes]
        else:
            periods = times.astype(str).str.extract(r"(\d{4})\D*(\d\d?)").to_numpy(float)
            clock = (periods @ [PER_YEAR, 1])[codes]
        clock[codes < 0] = np.nan
    return np.asarray(np.floor((clock - OFFSET) / STEP + 0.5))


def series_keys(rows: pd.DataFrame) -> Any:
    if len(SERIES) > 1:
        return pd.MultiIndex.from_frame(rows[SERIES])
    return pd.Index(rows[SERIES[0]]) if SERIES else pd.Index(np.zeros(len(rows)))


def index_series(rows: pd.DataFrame) -> tuple[Learnt, Array, Array]:
    """List the series and their ends. Give each row's series, and its column in the matrix."""
    (series, keys), steps = series_keys(rows).factorize(), time_steps(rows)
    ends = pd.Series(steps).groupby(series).max().to_numpy()
    ages = (ends[series] - steps).astype(int)
    # A few very old rows must not make the matrix huge. Column 0 stands for all that is before it.
    width = min(ages.max(), max(3 * len(rows), 2_000_000) // len(keys)) + 2
    model = {"keys": keys, "ends": np.append(ends, ends.max()), "shape": (len(keys) + 1, width)}
    return model, series, np.maximum(width - 1 - ages, 0)


def locate(model: Learnt, rows: pd.DataFrame) -> tuple[Array, Array]:
    """Give each row's series, which is -1 if it is new, and how many steps past that one's end it lies."""
    series = model["keys"].get_indexer(series_keys(rows))
    return series, np.nan_to_num(time_steps(rows) - model["ends"][series], nan=1).astype(int)


def to_matrix(model: Learnt, series: Array, columns: Array, values: Array) -> Array:
    """Lay values out, with NaN in the gaps. The last row is the mean series, which stands for new ones."""
    known, (count, width) = np.isfinite(values) & (columns > 0), model["shape"]
    cells = (series * width + columns)[known]
    totals, counts = (
        np.bincount(cells, each, count * width).reshape(count, -1) for each in (values[known], None)
    )
    totals[-1], counts[-1] = totals.sum(axis=0), counts.sum(axis=0)
    return np.asarray(totals / np.where(counts, counts, np.nan))


def fill_gaps(history: Array, season: int) -> Array:
    """Fill each gap from the past alone: with the value a season earlier, or else the latest value."""
    latest = pd.DataFrame(history.T).ffill()
    seasonal = pd.DataFrame(history.T).groupby(np.arange(len(latest)) % season).ffill(limit=1)
    return np.ascontiguousarray(seasonal.fillna(latest).to_numpy().T)


def strongest_season(history: Array) -> int:
    """Find the period at whose multiples the series rise and fall alike; 1 if none stands out."""
    signs = np.sign(np.diff(history[:300, -2000:]))
    known, longest = np.isfinite(signs), min(signs.shape[1] // 2, 750)
    signs = np.nan_to_num(signs - np.nansum(signs, axis=1)[:, None] / known.sum(axis=1)[:, None].clip(1))
    if longest < 2 or not signs.any():
        return 1
    power = np.abs(np.fft.rfft([signs, known], 2 * signs.shape[1])) ** 2
    products, pairs = np.fft.irfft(power.sum(axis=1))[:, : longest + 1]
    correlations = products / pairs.clip(1) / (products[0] / pairs[0])
    multiples = {season: correlations[season::season] for season in range(2, longest + 1)}
    best = max(multiples, key=lambda season: multiples[season].sum() / np.sqrt(len(multiples[season])))
    return best if multiples[best].mean() > max(0.05, 5 / np.sqrt(pairs[best::best].sum().clip(1))) else 1


def find_seasons(history: Array) -> list[int]:
    """List the calendar's seasons that the history has been through, and any others that it shows."""
    short = strongest_season(history[:-1])
    cycles = history[:-1, history.shape[1] % short :].reshape(len(history) - 1, -1, short)
    found = {short, short * strongest_season(mean_of(cycles.T).T)} - {1}
    if CALENDAR:
        found = {season for season in found if season < 0.95 * max(CALENDAR)}
        found |= {season for season in CALENDAR if season < history.shape[1] - 2}
    return sorted(found)


def mean_of(values: Array) -> Array:
    """Average over the first axis what is known."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts, counts, np.nan))
