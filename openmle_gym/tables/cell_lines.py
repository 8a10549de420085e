"""Tables with a line for each cell of each row's array, such as `110_1_2,0.93` for a pixel of page 110.

Such a table has millions of lines, so it is parsed once, into the cache.
"""

import json
import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.tables import parsing
from openmle_gym.tables.archives import cached
from openmle_gym.tables.column_names import listing

FILES = ("layout.json", "ids.arrow", "places.npy", "values.npy")
MAX_AXES = 4


@dataclass(frozen=True)
class CellLines:
    """A table of ids and values. An id is a row's id and then the cell's index on each axis, from 0 or 1.

    Cells are numbered row after row, in the order of `shapes`, and within a row as NumPy flattens it.
    """

    path: Path
    open: Callable[[Path], pa.Table]
    row_ids: frozenset[str]
    """The ids of the test rows."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each row, by its id. Empty if the table has no line for each cell."""
        return {id: tuple(shape) for id, shape in self._layout()["shapes"].items()}

    def values(self) -> NDArray[np.float32]:
        """The value of each cell."""
        return np.asarray(np.load(self._folder() / "values.npy"))

    def filled(self, values: NDArray[Any]) -> pa.Table:
        """Make the table, in its own order, with these values for the cells."""
        folder = self._folder()
        ids = pa.ipc.open_file(pa.memory_map(str(folder / "ids.arrow"))).read_all().column(0)
        layout, values = self._layout(), values[np.load(folder / "places.npy", mmap_mode="r")]
        return pa.table({name: ids if name == layout["id"] else values for name in layout["header"]})

    def _layout(self) -> Any:
        return json.loads((self._folder() / "layout.json").read_bytes())

    def _folder(self) -> Path:
        stat = self.path.stat()
        identity = str([self.path.resolve(), stat.st_size, stat.st_mtime_ns, sorted(self.row_ids)])
        return cached("cells", identity, self._parse, lambda at: all((at / n).is_file() for n in FILES))

    def _parse(self, folder: Path) -> None:
        table = self.open(self.path)
        # The last line, since a second header or a line of units may come first.
        found = {name: _axes(table[name][-1].as_py() or "", self.row_ids) for name in table.column_names}
        id = max(found, key=found.__getitem__)
        ids, axes = table[id], found[id] or _axes(table[id][0].as_py() or "", self.row_ids)
        shapes: dict[str, list[int]] = {}
        places, values = np.arange(0), np.zeros(0, np.float32)
        if axes:
            shapes, places = self._places(ids, axes)
            table = table.select([name for name in found if name == id or _has_numbers(name, table[name])])
            if table.num_columns != 2:
                raise InputError(f"{self.path} must have one column of numbers beside {id!r}")
            values = np.empty(len(table), np.float32)
            values[places] = self._numbers(table.drop_columns(id).column(0))
        with pa.ipc.new_file(str(folder / "ids.arrow"), pa.schema({"id": ids.type})) as file:
            file.write_table(pa.table({"id": ids[: len(places)]}))
        np.save(folder / "places.npy", places.astype(np.min_scalar_type(len(places))))
        np.save(folder / "values.npy", values)
        layout = {"header": table.column_names, "id": id, "shapes": shapes}
        (folder / "layout.json").write_text(json.dumps(layout))

    def _places(self, ids: pa.ChunkedArray, axes: int) -> tuple[dict[str, list[int]], NDArray[np.int64]]:
        """Return each row's shape, and the number of each line's cell."""
        parts = pc.split_pattern(ids.fill_null(""), "_", max_splits=axes, reverse=True)
        try:
            indices = [pc.list_element(parts, 1 + a).cast(pa.int32()).to_numpy() for a in range(axes)]
        except pa.ArrowInvalid as error:
            pattern = rf"^.+(_\d{{1,9}}){{{axes}}}$"
            odd = ids.filter(pc.invert(pc.match_substring_regex(ids, pattern)).fill_null(True))[0].as_py()
            raise InputError(f"{self.path}: the id {odd!r} is not like ID{'_1' * axes}") from error
        names = pc.list_element(parts, 0).combine_chunks().dictionary_encode()
        rows, first = names.indices.to_numpy(), min(1, *(index.min() for index in indices))
        shapes, places = np.zeros((axes, len(names.dictionary)), np.int32), np.zeros(len(ids), np.int64)
        for lengths, index in zip(shapes, indices, strict=True):
            np.maximum.at(lengths, rows, index + (1 - first))
            places = places * lengths[rows] + (index - first)
        by_id = dict(zip(names.dictionary.to_pylist(), shapes.T.tolist(), strict=True))
        sizes = np.bincount(rows)
        for (id, shape), size in zip(by_id.items(), sizes, strict=True):
            if size != math.prod(shape):
                raise InputError(
                    f"{self.path} has {size:,} lines for {id!r}, not one for each cell of {tuple(shape)}"
                )
        places += (sizes.cumsum() - sizes)[rows]
        if np.bincount(places).max() > 1:
            raise InputError(f"{self.path} repeats some ids")
        return by_id, places

    def _numbers(self, column: pa.ChunkedArray) -> NDArray[Any]:
        """Read the values; an empty one is NaN."""
        try:
            values = column.cast(pa.float32())
        except pa.ArrowInvalid:
            text = parsing.trimmed(column)
            values = parsing.numbers(text, parsing.decimal_mark(pa.table({"value": text})), self.path.name)
        if values is None:
            strays = listing(parsing.strays(text)[:3].to_pylist())
            raise InputError(f"{self.path} must hold a number for each cell, but holds {strays}")
        return np.asarray(values.to_numpy(zero_copy_only=False))


def _has_numbers(name: str, column: pa.ChunkedArray) -> bool:
    """Whether a column may hold the values. Neither the index that pandas writes nor a remark does."""
    return not name.startswith("Unnamed") and bool(
        pc.any(pc.match_substring_regex(column[:100], r"\d")).as_py()
    )


def _axes(id: str, row_ids: Container[str]) -> int:
    """Count the indices that follow a row's id in a line's id; 0 if it is no such id."""
    return next((axes for axes in range(MAX_AXES + 1) if id.strip().rsplit("_", axes)[0] in row_ids), 0)
