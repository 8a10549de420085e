"""Choose the feature columns that programs get, and clean them."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from openmle_gym.dataset import Dataset
from openmle_gym.loading.ids.id_column import names_rows
from openmle_gym.loading.sample_weights import weight_name
from openmle_gym.loading.side_files import column_type
from openmle_gym.source import TaskOptions
from openmle_gym.tables import column_types, parsing
from openmle_gym.tables.column_names import find, listing, match
from openmle_gym.tables.io import TEXT
from openmle_gym.task import ColumnType
from openmle_gym.task_config import RawTask


@dataclass
class Features:
    """The cleaned feature columns.

    `values` cover the labelled rows and then the test rows; `training_only` just the labelled ones.
    """

    values: dict[str, pa.Array] = field(default_factory=dict)
    types: dict[str, ColumnType] = field(default_factory=dict)
    training_only: dict[str, pa.Array] = field(default_factory=dict)
    strays: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_features(raw: RawTask, targets: tuple[str, ...], id: str | None) -> Features:
    """Choose and clean the features.

    The id is left out unless it is a time or a series, and so is any other column that only names the rows.
    """
    config, train, test = raw.config, raw.train, raw.test
    features = Features()
    names = train.column_names
    time, group = (match(name or "", names) for name in (config.time, config.group))
    keys = {time, *(match(name, names) for name in config.series)}
    dropped = {
        *targets,
        weight_name(raw),
        *(find(name, names, "column to drop") for name in config.drop),
    }
    chosen = [find(name, names, "feature") for name in config.features] or names
    training_only = {find(name, names, "training-only column") for name in config.training_only}
    in_test = set(names if test is None else test.column_names)
    if config.kind == "array":
        features.training_only[targets[0]] = _clean(raw, targets[0], [train]).values
    lacking, counters = [], []
    for name in (name for name in chosen if name not in dropped):
        if name in training_only:
            features.training_only[name] = _clean(raw, name, [train]).values
        elif name not in in_test:
            lacking += [] if name in (time, group, id) else [name]
        elif name != id or name in keys or parsing.look_like_dates(train[name]):
            cleaned = _clean(raw, name, [train] if test is None else [train, test])
            if (
                name not in keys
                and not config.features
                and names_rows(name, cleaned, len(train))
                and name != id
            ):
                counters.append(name)
            elif name != id or name in keys or cleaned.type == "date":
                features.values[name], features.types[name] = cleaned.values, cleaned.type
            if cleaned.strays:
                features.strays[name] = cleaned.strays
                features.notes.append(
                    f"Reading {listing(cleaned.strays, 3)} as missing values among the numbers of {name!r}."
                )
    if lacking:
        features.notes.append(f"Left out {listing(lacking)}, which the test rows lack.")
    if counters:
        features.notes.append(f"Left out {listing(counters)}, which only counts or names the rows.")
    return features


def with_categories(dataset: Dataset, values: dict[str, pa.Array]) -> Dataset:
    """Add categorical features, whose values cover the labelled rows and then the test rows."""
    task = dataset.task
    added = (column_types.describe(name, column[: task.rows], "category") for name, column in values.items())
    task = task.model_copy(update={"columns": (*task.columns, *added)})
    return replace(dataset, task=task, features={**dataset.features, **values})


def _clean(raw: RawTask, name: str, tables: list[pa.Table]) -> column_types.Cleaned:
    config = raw.config
    column = pa.chunked_array([chunk for table in tables for chunk in table[name].chunks], TEXT)
    if name in config.files:
        return column_types.Cleaned(
            column.combine_chunks(), column_type(column.drop_null()[:1000].to_pylist())
        )
    cleaned = column_types.clean(name, column, config)
    if cleaned.type in ("number", "date") or len(tables) == 1:
        return cleaned
    if parsing.look_like_dates(column) or not len(parsing.strays(column[:50].combine_chunks())):
        # The two tables may have been saved with different spellings of numbers or dates.
        train, test = (column_types.clean(name, table[name], config) for table in tables)
        if train.type == test.type and train.type in ("number", "date"):
            return column_types.clean(
                name,
                pa.chunked_array([part.values.cast(TEXT) for part in (train, test)]),
                TaskOptions(decimal="."),
            )
    return cleaned
