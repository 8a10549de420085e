"""The choice of training rows, where there are more than time or memory allow."""

import numpy as np
import pandas as pd

from openmle_evo.proposers.recipes.library.constants import (
    CLASSES,
    KIND,
    REGRESSION,
    SAMPLED,
    SEED,
    TARGET,
    TARGETS,
    WEIGHT,
    Array,
)

ROWS_PER_SECOND: int = 10_000
MIN_ROWS: int = 200
MAX_ROWS: int = 1_000_000  # for memory


def choose_rows(rows: pd.DataFrame, seconds: float) -> Array:
    """Choose the rows to learn from."""
    if not SAMPLED:
        return np.flatnonzero(rows[WEIGHT] > 0)
    count = int(min(max(seconds * ROWS_PER_SECOND, MIN_ROWS), MAX_ROWS))
    if WEIGHT:
        usable = np.flatnonzero(rows[WEIGHT] > 0)
        chosen = np.random.default_rng(SEED).choice(usable, min(count, len(usable)), replace=False)
    else:
        chosen = np.random.default_rng(SEED).choice(len(rows), min(count, len(rows)), replace=False)
    if REGRESSION:
        return np.sort(chosen)
    # Rare classes keep three rows each.
    head = rows[:1_000_000].loc[rows[WEIGHT] > 0] if WEIGHT else rows[:1_000_000]
    if KIND == "multilabel":
        firsts = np.concatenate([head.index[head[name] == CLASSES[1]][:3] for name in TARGETS])
    else:
        firsts = head[TARGET].groupby(head[TARGET]).head(3).index.to_numpy()
    return np.sort(pd.unique(np.concatenate([firsts, chosen]))[:count])
