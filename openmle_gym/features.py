"""Chooses the columns that programs get, and cleans them."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from openmle_gym import columns
from openmle_gym.definition import Material
from openmle_gym.errors import InputError
from openmle_gym.ids import counts_rows
from openmle_gym.names import find, listing, match
from openmle_gym.tables import TEXT
from openmle_gym.task import ColumnType


@dataclass
class Features:
    """`values` cover the labelled rows and then the test rows; `training_only` just the labelled ones."""

    values: dict[str, pa.Array] = field(default_factory=dict)
    training_only: dict[str, pa.Array] = field(default_factory=dict)
    types: dict[str, ColumnType] = field(default_factory=dict)
    file_columns: tuple[str, ...] = ()
    files: dict[str, Path] = field(default_factory=dict)
    extras: dict[str, str] = field(default_factory=dict)
    """The hash of each extra file's content."""
    notes: list[str] = field(default_factory=list)


def read_features(material: Material, targets: tuple[str, ...], id: str | None) -> Features:
    definition, train, test = material.definition, material.train, material.test
    features = Features()
    names = train.column_names
    time = match(definition.time, names) if definition.time else None
    dropped = {*targets, *(find(name, names, "column to drop") for name in definition.drop)}
    if id != time:
        dropped.add(id or "")
    in_test = set(names if test is None else test.column_names)
    lacking, counters = [], []
    for name in names:
        if name in dropped:
            continue
        if name in definition.training_only:
            features.training_only[name] = columns.clean(name, train[name], definition)[0]
        elif name not in in_test:
            lacking.append(name)
        else:
            chunks = train[name].chunks + ([] if test is None else test[name].chunks)
            values, kind = columns.clean(name, pa.chunked_array(chunks, TEXT), definition)
            if name != time and counts_rows(values[: len(train)]):
                counters.append(name)
            else:
                features.values[name], features.types[name] = values, kind
    if lacking:
        features.notes.append(f"Left out {listing(lacking)}, which the test rows lack.")
    if counters:
        features.notes.append(f"Left out {listing(counters)}, which only counts the rows.")
    if not features.values:
        raise InputError("no column is left to predict from. " + " ".join(features.notes))
    return features
