"""Describe how a task's tables were read, from what loading them has found out already."""

from typing import Literal

import numpy as np
import pyarrow as pa

from openmle_gym.dataset import Reading
from openmle_gym.loading.features import Features
from openmle_gym.loading.reshaping import expansions
from openmle_gym.loading.side_files import SideFileCopies
from openmle_gym.tables import parsing
from openmle_gym.tables.expansions import Expansion
from openmle_gym.task_config import RawTask

SAMPLE = 1000


def describe_reading(raw: RawTask, features: Features, id: str | None, header: tuple[str, ...]) -> Reading:
    config = raw.config
    dates = (raw.train[name] for name, kind in features.types.items() if kind == "date")
    return Reading(
        id=id,
        header=header,
        decimal=config.decimal,
        dates=config.dates or next(filter(None, map(_order, dates)), None),
        strays=features.strays,
        expansions=tuple(each for each in _expansions(raw, features) if features.values.keys() & each.names),
        patterns=raw.files.patterns if isinstance(raw.files, SideFileCopies) else {},
        folder=raw.folder,
        version=config.reading_version,
    )


def _expansions(raw: RawTask, features: Features) -> list[Expansion]:
    """Those that were applied, and those of dropped columns whose parts the tables came with."""
    dropped = set(raw.config.drop) - {each.column for each in raw.expansions}
    origins = {name for name in dropped if any(other.startswith(f"{name}_") for other in features.values)}
    earlier = expansions(raw, set(raw.train.column_names) - origins) if origins else []
    return [*raw.expansions, *(each for each, _ in earlier)]


def _order(column: pa.ChunkedArray) -> Literal["dmy", "mdy"] | None:
    """Infer whether day or month comes first, which a few new rows may leave ambiguous."""
    if not parsing.has_order(column):
        return None
    for cells in (column.take(np.arange(0, len(column), 1 + len(column) // SAMPLE)), column):
        distinct = parsing.trimmed(cells.unique())
        readable = [order for order in parsing.ORDERS if parsing.dates(distinct, order, "") is not None]
        if len(readable) == 1:
            return readable[0]
    return None
