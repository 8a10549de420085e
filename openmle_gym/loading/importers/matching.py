"""Find the columns whose cells name files, and the file for each cell."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.ids.id_column import ID_NAME
from openmle_gym.loading.importers.listing import entries, is_table, side_files
from openmle_gym.loading.side_files import TYPES, column_type, suffix
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.column_names import match
from openmle_gym.tables.io import TEXT, with_column
from openmle_gym.tables.parsing import trimmed
from openmle_gym.tables.unpacking import is_archive
from openmle_gym.task_config import FileColumn, RawTask

SAMPLE = 20


class FileIndex:
    """The side files under a folder and in its archives, by stem. They are listed when first needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stems: dict[str, list[tuple[str, str]]] | None = None

    def find(self, cell: str, part: str) -> str | None:
        """The path of the file that a cell of the train or test table names."""
        cell = cell.replace("\\", "/").removeprefix("./")
        named = suffix(cell) in TYPES
        if named and (self.folder / cell).is_file():
            return str(self.folder / cell)
        if self._stems is None:
            self._stems = self._read()
        stem = cell.rpartition(".")[0] if named else cell
        found = [
            (name, path)
            for name, path in self._stems.get(stem.rpartition("/")[2], ())
            if (name if named else name.rpartition(".")[0]).endswith(f"/{cell}")
        ]
        if len(found) > 1:
            found = [each for each in found if part in each[0].lower().rpartition("/")[0]] or found
        return (
            min(found, key=lambda each: (TYPES[suffix(each[0])] == "file", len(each[0])))[1]
            if found
            else None
        )

    def _read(self) -> dict[str, list[tuple[str, str]]]:
        archives = [path for path in entries(self.folder) if is_archive(path) and not is_table(path)]
        roots = {"": self.folder} | {f"/{path.name.partition('.')[0]}": unpacked(path) for path in archives}
        stems = defaultdict(list)
        for prefix, root in roots.items():
            for path in side_files(root):
                stems[path.rpartition("/")[2].rpartition(".")[0]].append(
                    (f"{prefix}/{path}", f"{root}/{path}")
                )
        return stems


def find_files(raw: RawTask, *, by_id: bool) -> RawTask:
    """Turn columns that name side files into file columns.

    Cells that end in a side file's suffix are looked up; with `by_id`, so are ids. A column that is also the
    id stays, and its files get a new column named for their type.
    """
    config, index = raw.config, FileIndex(raw.folder)
    tables = {"train": raw.train, **({} if raw.test is None else {"test": raw.test})}
    names = raw.train.column_names
    targets = {match(name, names) for name in (*config.target, *config.drop)}
    id = match(config.id or "", names) if raw.sample is None else raw.sample.column_names[0]
    bare = len(set(names) - targets) == 1
    files: dict[str, FileColumn] = {}
    notes = []
    for name in names:
        head = [cell.strip() for cell in raw.train[name][:SAMPLE].drop_null().to_pylist()]
        named = bool(head) and all(suffix(cell) in TYPES and "://" not in cell for cell in head)
        like_id = name in (id, names[0]) or ID_NAME.fullmatch(name)
        if name in targets or not head or not (named or (like_id and (by_id or bare) and not files)):
            continue
        if any(name not in table.column_names for table in tables.values()):
            continue
        found = [path for cell in head if (path := index.find(cell, "train"))]
        if len(found) <= len(head) / 2:
            notes += [f"Found no files for the names in {name!r}, such as {head[0]!r}."] if named else []
            continue
        is_id = name == id or not named or (id is None and raw.test is not None and name == names[0])
        column = column_type(found) if is_id else name
        while is_id and (column in names or column in files):
            column += "_file"
        for part, table in tables.items():
            tables[part] = with_column(table, column, _paths(index, table[name], name, part))
        files[column] = FileColumn(train=f"{{{column}}}")
        id = name if is_id and id is None else id
    update = {"files": files, "id": config.id or id} if files else {}
    return replace(
        raw,
        config=config.model_copy(update=update),
        train=tables["train"],
        test=tables.get("test"),
        notes=(*raw.notes, *notes),
    )


def _paths(index: FileIndex, column: pa.ChunkedArray, name: str, part: str) -> pa.Array:
    cells = trimmed(column).dictionary_encode()
    paths = [index.find(cell, part) for cell in cells.dictionary.to_pylist()]
    if None in paths:
        example = cells.dictionary[paths.index(None)].as_py()
        raise InputError(
            f"{paths.count(None):,} {part} rows name missing files in {name!r}, such as {example!r}"
        )
    return pa.array(paths, TEXT).take(cells.indices)
