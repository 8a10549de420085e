"""Read the sample weights, and point out columns that look like them."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.tables import parsing
from openmle_gym.tables.column_names import find, listing, normalized
from openmle_gym.task_config import RawTask

LIKELY = re.compile(r"(sampl(e|ing)|row|case|instance|obs(ervation)?|survey)\W?(weights?|wg?t)|fnlwgt")
POSSIBLE = re.compile(r"weights?|wg?t|w")
"""Names that may also mean a physical weight. They count only if the test rows lack the column."""


def weight_name(raw: RawTask) -> str | None:
    name = raw.config.weight
    return None if name is None else find(name, raw.train.column_names, "weight column")


def read_weights(raw: RawTask, column: pa.ChunkedArray, where: str) -> NDArray[np.float64]:
    """Parse and validate a column of sample weights. `where` names the table in errors."""
    name, text = raw.config.weight or "", parsing.trimmed(column)
    what = f"the weight column {name!r} of {where}"
    numbers = parsing.numbers(text, raw.config.decimal, name)
    if numbers is None:
        strays = parsing.strays(text) if len(parsing.strays(text)) else text.drop_null()
        raise InputError(f"{what} must hold numbers, but holds {listing(strays[:1].to_pylist())}")
    weights = np.asarray(numbers.to_numpy(zero_copy_only=False), float)
    if unknown := np.count_nonzero(~np.isfinite(weights)):
        raise InputError(f"{what} is empty or infinite in {unknown:,} rows; fill or remove them")
    if (weights < 0).any():
        raise InputError(f"{what} holds {weights.min():g}, but weights cannot be negative")
    if not weights.any():
        raise InputError(f"{what} is 0 in every row, so no row would count")
    return weights


def likely_weights(raw: RawTask, targets: tuple[str, ...]) -> list[str]:
    """Columns that are named as sample weights and could be read as such."""
    train, test = raw.train, raw.test
    dropped = {*map(normalized, (*targets, *raw.config.drop))}
    names = []
    for name in train.column_names:
        lacking = test is not None and name not in test.column_names
        if normalized(name) in dropped or not (
            LIKELY.fullmatch(normalized(name)) or (lacking and POSSIBLE.fullmatch(normalized(name)))
        ):
            continue
        try:
            names += [name] if np.ptp(read_weights(raw, train[name], "")) else []
        except InputError:
            continue
    return names
