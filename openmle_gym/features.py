"""Chooses the columns that programs get, and cleans them."""

from dataclasses import dataclass, field

import pyarrow as pa

from openmle_gym import cells, columns
from openmle_gym.definition import Material
from openmle_gym.errors import InputError
from openmle_gym.files import column_type
from openmle_gym.ids import counts_rows
from openmle_gym.names import find, listing, match
from openmle_gym.tables import TEXT
from openmle_gym.task import ColumnType


@dataclass
class Features:
    """`values` cover the labelled rows and then the test rows; `training_only` just the labelled ones."""

    values: dict[str, pa.Array] = field(default_factory=dict)
    types: dict[str, ColumnType] = field(default_factory=dict)
    training_only: dict[str, pa.Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_features(material: Material, targets: tuple[str, ...], id: str | None) -> Features:
    """The id is no feature unless it is a time, and neither is any other column that only counts the rows."""
    definition, train, test = material.definition, material.train, material.test
    features = Features()
    names = train.column_names
    time, group = (match(name or "", names) for name in (definition.time, definition.group))
    dropped = {*targets, *(find(name, names, "column to drop") for name in definition.drop)}
    chosen = [find(name, names, "feature") for name in definition.features] or names
    training_only = {find(name, names, "training-only column") for name in definition.training_only}
    in_test = set(names if test is None else test.column_names)
    lacking, counters = [], []
    for name in (name for name in chosen if name not in dropped):
        if name in training_only:
            features.training_only[name] = _clean(material, name, train[name].chunks)[0]
        elif name not in in_test:
            lacking += [] if name in (time, group, id) else [name]
        elif name != id or name == time or cells.look_like_dates(train[name]):
            values, kind = _clean(
                material, name, train[name].chunks + ([] if test is None else test[name].chunks)
            )
            if name != time and not definition.features and counts_rows(values[: len(train)]):
                counters.append(name)
            elif name != id or name == time or kind == "date":
                features.values[name], features.types[name] = values, kind
    if lacking:
        features.notes.append(f"Left out {listing(lacking)}, which the test rows lack.")
    if counters:
        features.notes.append(f"Left out {listing(counters)}, which only counts the rows.")
    if not features.values:
        raise InputError(" ".join(["no column is left to predict from.", *features.notes]))
    return features


def _clean(material: Material, name: str, chunks: list[pa.Array]) -> tuple[pa.Array, ColumnType]:
    column = pa.chunked_array(chunks, TEXT)
    if name in material.definition.files:
        return column.combine_chunks(), column_type(column.drop_null()[:1000].to_pylist())
    return columns.clean(name, column, material.definition)
