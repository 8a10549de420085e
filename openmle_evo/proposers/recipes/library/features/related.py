"""Aggregates of the side tables that share a key with the rows."""

from typing import Any

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import TARGETS, Array, Learnt
from openmle_evo.proposers.recipes.library.features.columns import strongest

JOINS: list[dict[str, Any]] = []  # each file's key, and the key that it matches in the table that it joins
DATE_KEYS: list[str] = []
AGGREGATES: int = 100  # how many are kept


def read_related(file: str, key: list[str]) -> pd.DataFrame:
    """Read a side table, less any column that is named as a target is."""
    path = f"input/{file}"
    if path.lower().endswith((".parquet", ".pq")):
        table = pd.read_parquet(path)
    else:
        mark = max(",;\t|", key=lambda mark: len(pd.read_csv(path, sep=mark, nrows=0).columns))
        table = pd.read_csv(path, sep=mark, converters=dict.fromkeys(key, str), low_memory=False)
    table = table.rename(columns=str.strip)
    return table.loc[:, ~table.columns.str.lower().isin([name.lower() for name in TARGETS])]


def days(column: pd.Series) -> Any:
    when = pd.to_datetime(column, format="mixed", utc=True, errors="coerce")
    return (when - pd.Timestamp("2000-01-01", tz="UTC")) / pd.Timedelta(days=1)


def spelt_key(table: pd.DataFrame, key: list[str], matched: list[str]) -> Any:
    """Spell each row's key as one string, alike for 7, 07 and 7.0. It is NaN if a part is missing."""
    parts = [table[name] for name in key]
    if DATE_KEYS:
        parts = [days(part) if name in DATE_KEYS else part for part, name in zip(parts, matched, strict=True)]
    texts: Any = [
        part.astype("str").str.strip().str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True) for part in parts
    ]
    return texts[0].str.cat(texts[1:], sep="\n") if texts[1:] else texts[0]


def as_numbers(column: pd.Series) -> Any:
    """Read a column as numbers or dates, if most of its first cells are such. Otherwise give None."""
    first = column.dropna()[:1000].astype("str")
    if pd.to_numeric(first, errors="coerce").notna().mean() > 0.9:
        return pd.to_numeric(column, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)
    return days(column) if first.str.match(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b").mean() > 0.9 else None


def aggregate(rows: pd.DataFrame, join: dict[str, Any]) -> pd.DataFrame:
    """Summarise each row's rows in a side table. The whole table, not the rows, decides the columns."""
    table, matched = read_related(join["file"], join["key"]), join["matches"]
    keys, asked = spelt_key(table, join["key"], matched), spelt_key(rows, matched, matched)
    wanted = keys.isin(asked.dropna().unique())
    keys = keys[wanted]
    found: dict[str, Any] = {}
    spreads = ["std", "min", "max", "sum", "last"] if join["repeats"] else []
    for name in table.columns.drop(join["key"]):
        if (numbers := as_numbers(table[name])) is not None:
            groups = numbers[wanted].groupby(keys)
            found |= {f"{how} {name}": groups.agg(how) for how in ["mean", *spreads]}
            continue
        cells, counts = table[name][wanted], table[name].value_counts()
        found[f"frequency of {name}"] = cells.map(counts).astype(float).groupby(keys).mean()
        if join["repeats"]:
            found[f"distinct {name}"] = cells.groupby(keys).nunique()
        found |= {
            f"share of {name} {value}": (cells == value).groupby(keys).mean() for value in counts.index[:12]
        }
    for inner in JOINS:
        if inner["joins"] == join["file"]:
            means = aggregate(table[wanted], inner).groupby(keys).mean()
            found |= {f"mean {name}": means[name] for name in means}
    summary = pd.DataFrame(found).reindex(asked).set_axis(rows.index)
    summary.insert(0, "count", asked.map(keys.value_counts()).astype(float).fillna(0))
    return summary.astype(float).add_prefix(f"{join['file']} by {', '.join(join['key'])}: ")


def prepare_related(rows: pd.DataFrame) -> pd.DataFrame:
    """Describe each row by its rows in the side tables."""
    return pd.concat([aggregate(rows, join) for join in JOINS if not join["joins"]], axis=1)


def best_aggregates(found: pd.DataFrame, learnt: Learnt, training: bool, goal: Array, weight: Array) -> Array:
    """Keep those that move most with the target. They go by name, as later side rows may give others."""
    if training:
        learnt["aggregates"] = found.columns[strongest(found.to_numpy(), AGGREGATES, goal, weight)]
    return found.reindex(columns=learnt["aggregates"]).to_numpy(float)
