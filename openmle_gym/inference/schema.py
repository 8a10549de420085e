"""Learn from a task's own tables how new rows must be read."""

from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.evaluation import staging
from openmle_gym.inference.file_lookup import FilePattern
from openmle_gym.inference.new_rows import InputSchema
from openmle_gym.loading.ids.id_column import id_name
from openmle_gym.loading.output_spec import infer_output_spec
from openmle_gym.loading.reshaping import expansions
from openmle_gym.loading.side_files import SideFileCopies, suffix
from openmle_gym.predictions.arrays import as_columns, constants
from openmle_gym.rows import Split
from openmle_gym.tables import column_types, parsing
from openmle_gym.tables.chunks import first_present
from openmle_gym.task_config import RawTask

ORDERS: tuple[Literal["dmy", "mdy"], ...] = ("dmy", "mdy")


def infer_schema(raw: RawTask, dataset: Dataset) -> InputSchema:
    """Derive the input schema. `dataset` must have been assembled from `raw`."""
    task, config, spec = dataset.task, raw.config, infer_output_spec(raw)
    numbers, dates = ([c.name for c in task.columns if c.type == kind] for kind in ("number", "date"))
    tables = [table for table in (raw.train, raw.test) if table is not None]
    strays = {}
    for name in numbers:
        whole = pa.chunked_array([chunk for table in tables for chunk in table[name].chunks])
        strays[name] = column_types.clean(name, whole, config).strays
    file_patterns = _file_patterns(raw, dataset)
    return InputSchema(
        task=task,
        id=id_name(raw, spec.columns),
        header=spec.asked,
        guess=tuple(
            column[0].as_py()
            for column in as_columns(task, next(constants(task, dataset.y_true, dataset.sample_weight)))
        ),
        last_id=pc.max(dataset.ids).as_py() if pa.types.is_integer(dataset.ids.type) else None,
        files=tuple(name for name in dataset.file_columns if name in dataset.features),
        strays={name: words for name, words in strays.items() if words},
        widths={name: len(dataset.features[name].drop_null()[0].as_py()) for name in dates},
        decimal=config.decimal,
        dates=config.dates or _order([raw.train[name] for name in dates]),
        categories=_categories(dataset) if config.reading_version > 1 and task.kind != "string" else {},
        expansions=tuple(each for each, _ in expansions(raw) if dataset.features.keys() & each.names),
        whereabouts=file_patterns,
        aliases=dataset.aliases,
        folder=raw.folder if file_patterns and raw.folder.is_absolute() else None,
    )


def stage_training(dataset: Dataset, folder: Path) -> None:
    """Stage all labelled rows, as for a search's final refit. `NewRows.stage` adds the rest."""
    staging.stage(dataset, Split(np.arange(dataset.task.rows), np.arange(0)), folder)


def _categories(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    task = dataset.task
    names = (c.name for c in task.columns if c.type == "category" and c.distinct <= parsing.MAX_CATEGORIES)
    return {
        name: tuple(dataset.features[name][: task.rows].drop_null().unique().to_pylist()) for name in names
    }


def _file_patterns(raw: RawTask, dataset: Dataset) -> dict[str, FilePattern]:
    patterns = raw.files.patterns if isinstance(raw.files, SideFileCopies) else {}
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


def _order(dates: list[pa.ChunkedArray]) -> Literal["dmy", "mdy"] | None:
    """Infer whether day or month comes first, which a few new rows may leave ambiguous."""
    for column in dates:
        if not any(
            parsing.DAY_AND_MONTH.match(cell.strip()) for cell in first_present(column, 1000).to_pylist()
        ):
            continue
        distinct = parsing.trimmed(column).unique()
        readable = [order for order in ORDERS if parsing.dates(distinct, order, "") is not None]
        if len(readable) == 1:
            return readable[0]
    return None
