"""Derive from a dataset how new rows must be read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.evaluation import staging
from openmle_gym.inference.file_lookup import FilePattern
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.loading.side_files import suffix
from openmle_gym.predictions.arrays import as_columns, constants
from openmle_gym.rows import Split
from openmle_gym.tables import parsing
from openmle_gym.tables.chunks import first_present
from openmle_gym.tables.io import TEXT


def infer_schema(dataset: Dataset) -> InputSchema:
    """Derive the input schema. It needs none of the user's tables."""
    task, reading, file_patterns = dataset.task, dataset.reading, _file_patterns(dataset)
    guess = next(constants(task, dataset.y_true, dataset.sample_weight))
    dates = (column.name for column in task.columns if column.type == "date")
    return InputSchema(
        task=task,
        id=reading.id,
        header=reading.header,
        guess=tuple(column[0].as_py() for column in as_columns(task, guess)),
        last_id=pc.max(dataset.ids).as_py() if pa.types.is_integer(dataset.ids.type) else None,
        files=tuple(name for name in dataset.file_columns if name in dataset.features),
        strays=dict(reading.strays),
        widths={name: len(first_present(dataset.features[name], 1)[0].as_py()) for name in dates},
        decimal=reading.decimal,
        dates=reading.dates,
        categories=_categories(dataset) if reading.version > 1 and task.kind != "string" else {},
        expansions=tuple(each for each in reading.expansions if dataset.features.keys() & each.names),
        whereabouts=file_patterns,
        aliases=dataset.aliases,
        texts=tuple(staging.text_columns(dataset)),
        integers=tuple(staging.integer_columns(dataset)),
        side_files={name: dataset.files[name].name for name in dataset.extras},
        folder=reading.folder if file_patterns and reading.folder.is_absolute() else None,
    )


def stage_training(dataset: Dataset, folder: Path) -> None:
    """Stage all labelled rows, as for a search's final refit. `NewRows.stage` adds the rest."""
    staging.stage(dataset, Split(np.arange(dataset.task.rows), np.arange(0)), folder)


def _categories(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    task = dataset.task
    # Values that seldom repeat, such as names, are the rows' own data, which an export must not hold.
    most = min(parsing.MAX_CATEGORIES, task.rows // 2)
    names = (c.name for c in task.columns if c.type == "category" and c.distinct <= most)
    distinct = {name: dataset.features[name][: task.rows].unique().drop_null() for name in names}
    # Sorted, since the order of the columns' first cells would give rows away.
    return {name: tuple(sorted(cells.cast(TEXT).to_pylist())) for name, cells in distinct.items()}


def _file_patterns(dataset: Dataset) -> dict[str, FilePattern]:
    patterns = dataset.reading.patterns
    found = {}
    for name in patterns.keys() & dataset.features.keys():
        copies = (
            dataset.features[name].drop_null()[:1000].to_pylist()
            if name in dataset.file_columns
            else [".txt"]
        )
        pattern = patterns[name]
        found[name] = FilePattern(
            train=pattern.train, test=pattern.test, suffixes=tuple(sorted(set(map(suffix, copies))))
        )
    return dict(sorted(found.items()))
