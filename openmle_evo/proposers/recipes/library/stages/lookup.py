"""The stages of a program that looks strings up."""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import TARGETS, WEIGHT, Array, Features

KEYS: list[str] = []
COPY_ABOVE: float = 0.3  # unseen keys are copied if this share of the answers equal their keys

Table = tuple[str, dict[str, str], str | None]
"""A key column, the answer for each key, and the answer for other keys: None to copy them."""


def spelled(column: pd.Series) -> Array:
    return column.astype("str").to_numpy(object, na_value="")


def make_table(rows: pd.DataFrame, key: str, target: str) -> Table:
    """Find the commonest answer for each key, and of all."""
    keys, answers = spelled(rows[key]), spelled(rows[target])
    votes = rows[WEIGHT] if WEIGHT else pd.Series(1, rows.index)
    counts = votes.groupby([keys, answers]).sum().sort_values(kind="stable")
    commonest = str(counts.groupby(level=1).sum().idxmax())
    return key, dict(counts.index.to_list()), None if (keys == answers).mean() > COPY_ABOVE else commonest


def look_up(table: Table, rows: pd.DataFrame) -> Array:
    key, usual, other = table
    return np.array(
        [usual.get(cell, cell if other is None else other) for cell in spelled(rows[key])], object
    )


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> list[Table]:
    """For each target, take the key that best predicts held-out rows."""
    cut = max(min(len(rows), 100_000) // 5, 1)
    held, known = rows[:cut], rows[cut:100_000]
    weight = held[WEIGHT].to_numpy(float) + 1e-12
    tables = []
    for target in TARGETS:
        hits = (look_up(make_table(known, key, target), held) == spelled(held[target]) for key in KEYS)
        best = np.argmax([np.average(hit, weights=weight) for hit in hits])
        tables.append(make_table(rows, KEYS[best], target))
    return tables


def predict(model: list[Table], rows: pd.DataFrame, features: Features) -> Array:
    return np.column_stack([look_up(table, rows) for table in model])
