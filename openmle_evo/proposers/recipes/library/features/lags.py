"""What a global model knows of a step to forecast: its series up to the origin, and the step's own row.

Values are taken relative to the series' level at the origin, and divided by its usual change.
"""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    CATEGORIES,
    METRIC,
    NUMBERS,
    RECIPE,
    SEED,
    WEIGHT,
    Array,
    Learnt,
)
from openmle_evo.proposers.recipes.library.features.series import HORIZON, fill_gaps, mean_of, to_matrix

LAGS: int = 8
CYCLES: int = 4  # of each season
CONTEXT: int = 52  # the steps over which a series is scaled
MEMORY: int = 200  # the age in steps at which a row is half as likely to be learnt from
POWER: float = 1  # of a series' scale, by which its errors count
BOOSTED: bool = False
"""Whether trees follow the linear model. Only they use `traits`."""


def running_totals(values: Array) -> Array:
    """Accumulate each series' values and their number, from which any window's mean is two lookups."""
    return np.stack([np.nancumsum(values, axis=1), np.isfinite(values).cumsum(axis=1)], axis=2)


def window_mean(totals: Array, series: Array, ends: Array, width: int) -> Array:
    flat, first = totals.reshape(-1, 2), series * totals.shape[1]
    inside = flat.take(first + ends.clip(0), axis=0) - flat.take(first + (ends - width).clip(0), axis=0)
    return np.asarray(inside[:, 0] / np.where(inside[:, 1], inside[:, 1], np.nan))


def summarise(model: Learnt) -> Learnt:
    """Accumulate the series' values, the sizes of their changes and, by lag, how far those repeat."""
    changes = np.diff(model["history"], axis=1, prepend=np.nan)
    totals: Learnt = {"values": running_totals(model["history"]), "changes": running_totals(np.abs(changes))}
    for lag in (1, *model["seasons"]):
        earlier = np.pad(changes[:, :-lag], ((0, 0), (lag, 0)), constant_values=np.nan)
        totals[lag] = running_totals(np.abs(changes + earlier) - np.abs(changes - earlier))
    return totals


def encode_covariates(model: Learnt, rows: pd.DataFrame) -> Array:
    encoded = []
    if NUMBERS:
        encoded += [((rows[NUMBERS] - model["centre"]) / model["spread"]).to_numpy(float).clip(-10, 10)]
    if CATEGORIES:
        encoded += [model["effects"][name].reindex(rows[name]).fillna(0).to_numpy() for name in CATEGORIES]
    return np.column_stack(encoded)


def fit_covariates(model: Learnt, rows: pd.DataFrame, series: Array, columns: Array) -> None:
    """Learn to encode the other columns, and keep their history."""
    if NUMBERS:
        model["centre"], model["spread"] = rows[NUMBERS].mean(), rows[NUMBERS].std() + 1e-9
    if CATEGORIES:
        # A category's effect is how far its rows lie above the steps before them.
        history = model["history"]
        above = history[series, columns] - window_mean(running_totals(history), series, columns - 1, CONTEXT)
        above /= mean_of(np.abs(np.diff(history)).T)[series] + model["floor scale"]
        groups = {name: pd.Series(above).groupby(rows[name].to_numpy()) for name in CATEGORIES}
        model["effects"] = {name: (g.sum() / (g.count() + 20)).sort_values() for name, g in groups.items()}
    matrices = (to_matrix(model, series, columns, values) for values in encode_covariates(model, rows).T)
    model["covariates"] = np.array([fill_gaps(matrix, 1).astype(np.float32) for matrix in matrices])


def lag_features(
    model: Learnt, rows: pd.DataFrame, series: Array, origins: Array, ahead: Array
) -> tuple[Array, list[Array], Array, Array]:
    """Give the terms that a forecast may add to a series' level, in units of the series' scale."""
    history, totals, steps = model["history"], summarise(model), origins + ahead

    def mean(ends: Array, width: int, name: int | str = "values") -> Array:
        return window_mean(totals[name], series, ends, width)

    def at(columns: Array) -> Array:
        return np.asarray(history.take(series * history.shape[1] + columns.clip(0)))

    level = at(origins) if RECIPE["level"] == "last" else mean(origins, min(model["seasons"], default=4))
    recent, usual = (mean(origins, n * CONTEXT, "changes") + model["floor scale"] for n in (1, 8))
    scale = np.nan_to_num(0.8 * recent + 0.2 * usual, nan=model["usual scale"])
    means = [mean(origins, width) - level for width in (2, 4, 8, 16, 32, 64, 128, 256)]
    momentum = np.nan_to_num(mean(origins, 4 * CONTEXT, 1) / usual)
    terms = [at(origins - lag) - level for lag in range(LAGS)] + means + [momentum * m for m in means[:4]]
    if BOOSTED:
        # Traits tell the trees which terms to trust.
        traits = [np.minimum(ahead, HORIZON), momentum, level / scale, scale]
        traits += [recent / scale, mean(origins, 4, "changes") / scale]
    for season in model["seasons"]:
        # The same step of earlier cycles, against what the origin's counterpart was then.
        backs = [((ahead - 1) // season + cycle) * season for cycle in range(1, CYCLES + 1)]
        same = np.array([at(steps - back) for back in backs])
        near = np.array([mean(np.minimum(steps - back + 1, origins), 3) for back in backs])
        then = np.array([at(origins - back) for back in backs])
        whole = np.array([mean(origins - back, season) for back in backs]) - mean(origins, season) + level
        strength = np.nan_to_num(mean(origins, 4 * max(CONTEXT, season), season) / usual)
        for cycles in (same - level, same - then, near - then, same - whole):
            terms += [cycles[0], mean_of(cycles[:2]), average := mean_of(cycles), strength * average]
        if BOOSTED:
            traits += [strength, mean_of(np.abs(same - then - mean_of(same - then))) / scale]
        if RECIPE.get("phase"):
            traits.append((model["ends"][series] + steps - history.shape[1]) % season)
    terms = [term / scale for term in terms]
    if NUMBERS or CATEGORIES:
        season = min(model["seasons"], default=1)
        earlier = (origins.clip(0), (steps - ((ahead - 1) // season + 1) * season).clip(0))
        for now, past in zip(encode_covariates(model, rows).T, model["covariates"], strict=True):
            terms += [now, *(now - past[series, columns] for columns in earlier)]
    if BOOSTED and CATEGORIES:
        traits += [model["effects"][name].index.get_indexer(rows[name]) for name in CATEGORIES]
    return np.array(terms, np.float32).T, traits, level, scale


def draw_examples(
    model: Learnt, rows: pd.DataFrame, series: Array, columns: Array, count: int
) -> tuple[Array, list[Array], Array, Array, Array]:
    """Draw past forecasts to learn from: each is of a row, mostly a recent one, from an origin before it."""
    history, random = model["history"], np.random.default_rng(SEED)
    changes = mean_of(np.abs(np.diff(history)).T)
    model["usual scale"] = np.median(changes[changes > 0]) if (changes > 0).any() else 1.0
    model["floor scale"] = 1e-3 * model["usual scale"]
    if NUMBERS or CATEGORIES:
        fit_covariates(model, rows, series, columns)
    known = columns - np.isfinite(history).argmax(axis=1)[series]
    chance = (known > 0) / (1 + ((history.shape[1] - 1 - columns) / MEMORY) ** 2)
    if WEIGHT:
        chance *= rows[WEIGHT].to_numpy()
    chance += not chance.any()
    chosen = np.repeat(np.arange(len(rows)), random.multinomial(count, chance / chance.sum()))
    chosen = chosen[np.lexsort((columns[chosen], series[chosen]))]  # Neighbours are quicker to look up.
    series, columns = series[chosen], columns[chosen]
    ahead = 1 + random.integers(known[chosen].clip(1, HORIZON))
    terms, traits, level, scale = lag_features(model, rows.iloc[chosen], series, columns - ahead, ahead)
    if METRIC == "mase":
        importance = (scale / (np.nan_to_num(changes[series]) + model["floor scale"])) ** POWER
    elif METRIC in ("smape", "rmsle") and RECIPE["target"] != "log":
        importance = (scale / (np.nan_to_num(np.abs(level)) + scale)) ** POWER
    else:
        importance = scale**POWER
    y = np.nan_to_num((history[series, columns] - level) / scale)
    return terms, traits, ahead, y, importance / importance.mean()


def forget_old_steps(model: Learnt) -> None:
    """Keep only the steps that a forecast looks at."""
    kept = max(8 * CONTEXT, 256) + (CYCLES + 5) * max(model["seasons"], default=1)
    model["history"] = model["history"][:, -kept:].copy()
    model["history"][:, 0] = np.nan
    if NUMBERS or CATEGORIES:
        model["covariates"] = model["covariates"][..., -kept:].copy()
