"""Find the side file that a cell names."""

from collections import defaultdict
from collections.abc import Container
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.importers.listing import entries, is_table, side_files
from openmle_gym.loading.side_files import TYPES, suffix
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.io import TEXT
from openmle_gym.tables.parsing import trimmed
from openmle_gym.tables.unpacking import is_archive

SAMPLE = 20


class FileIndex:
    """The side files under a folder and in its archives, by stem. They are listed when first needed.

    Of several files with one name, those in folders named as in `avoided` come last.
    """

    def __init__(self, folder: Path, avoided: Container[str] = ()) -> None:
        self.folder, self._avoided = folder, avoided
        self._stems: dict[str, list[tuple[str, str]]] | None = None

    def paths(self, column: pa.ChunkedArray, name: str, part: str, folder: str = "") -> pa.Array:
        """Find the file of each cell of a column. Raises `InputError` if any is missing."""
        cells = trimmed(column).dictionary_encode()
        paths = [self.find(cell, part, folder) for cell in cells.dictionary.to_pylist()]
        if None in paths:
            example = cells.dictionary[paths.index(None)].as_py()
            raise InputError(
                f"{paths.count(None):,} {part} rows name missing files in {name!r}, such as {example!r}"
            )
        return pa.array(paths, TEXT).take(cells.indices)

    def find(self, cell: str, part: str, folder: str = "") -> str | None:
        """Find the file that a cell names. Folders with `folder` or `part` in their name come first."""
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
            found = [each for each in found if Path(each[1]).parent.name not in self._avoided] or found
            for word in (folder, part):
                found = [each for each in found if word in each[0].lower().rpartition("/")[0]] or found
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
