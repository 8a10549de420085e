"""Recognise a target that names an image or array for each row, and find those files."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.importers.file_index import SAMPLE, FileIndex
from openmle_gym.loading.side_files import holds_arrays, paths_by_pattern
from openmle_gym.loading.targets import target_names
from openmle_gym.tables.column_names import match
from openmle_gym.tables.io import with_column
from openmle_gym.task_config import FileColumn, RawTask


def with_answer_files(raw: RawTask) -> RawTask:
    """If the target names arrays, make it a file column and the task's kind `array`."""
    config, index = raw.config, FileIndex(raw.folder)
    if config.reading_version == 1 or config.kind not in (None, "array"):
        return raw
    names = [match(name, list(config.files)) or name for name in config.target]
    if len(names) != 1 or names[0] not in config.files:
        try:
            names = list(target_names(raw))
        except InputError:  # The sample submission or a table of labels may yet name the target.
            return raw
    name = names[0]
    column = config.files.get(name)
    if column:
        paths = paths_by_pattern(raw.folder, column.train, raw.train)
    else:
        head = [cell.strip() for cell in raw.train[name][: 50 * SAMPLE].drop_null()[:SAMPLE].to_pylist()]
        if not holds_arrays(head) or not (config.kind or any(index.find(cell, "train") for cell in head)):
            return raw
        paths = _paths(index, raw.train[name], name, "train")
    if not holds_arrays(paths.drop_null()[:SAMPLE].to_pylist()):
        return raw
    if len(names) > 1:
        raise InputError(f"{name!r} names images or arrays, so it must be the only target")
    update = {
        "kind": "array",
        "target": (name,),
        "files": config.files | {name: FileColumn(train=f"{{{name}}}")},
    }
    raw = replace(raw, config=config.model_copy(update=update), train=with_column(raw.train, name, paths))
    if not config.target:
        raw = replace(raw, notes=(*raw.notes, f"Taking {name!r} as the target (--target changes it)."))
    if raw.test is None:
        return raw
    if column and column.test:
        return replace(
            raw, test=with_column(raw.test, name, paths_by_pattern(raw.folder, column.test, raw.test))
        )
    if name in raw.test.column_names:
        return replace(raw, test=with_column(raw.test, name, _paths(index, raw.test[name], name, "test")))
    return raw


def with_answer_table(raw: RawTask) -> RawTask:
    """Look up the files that a table of answers names: beside that table, or else in the task's folder."""
    table, config = raw.answers, raw.config
    if config.kind != "array" or table is None or not config.target or not config.answers:
        return raw
    if raw.test is None or len(table) != len(raw.test):  # That is reported when the rows are aligned.
        return raw
    name = config.target[0] if config.target[0] in table.column_names else table.column_names[-1]
    beside, cells = (raw.folder / config.answers).parent, table[name].drop_null()[:1].to_pylist()
    folder = beside if cells and (beside / cells[0].strip()).is_file() else raw.folder
    paths = _paths(FileIndex(folder), table[name], config.target[0], "test")
    return replace(raw, answers=with_column(table.drop_columns(name), config.target[0], paths))


def answer_folders(raw: RawTask) -> set[str]:
    """Name the folders that hold the training rows' answers."""
    if raw.config.kind != "array" or not raw.config.target or raw.config.target[0] not in raw.config.files:
        return set()
    return {Path(path).parent.name for path in raw.train[raw.config.target[0]].drop_null().to_pylist()}


def _paths(index: FileIndex, cells: pa.ChunkedArray, name: str, part: str) -> pa.Array:
    """Find the files. An answer often has its input's file name, in a folder that is named for the target."""
    return index.paths(cells, name, part, folder=name.lower())
