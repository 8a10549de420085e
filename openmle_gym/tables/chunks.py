"""Work on long columns a chunk at a time, and keep long tables on disk, so that neither is copied whole."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.system.paths import cache

T = TypeVar("T")

CHUNK_ROWS = 1 << 17
SPILLED_FROM_BYTES = 256 << 20
"""A table that is larger than this is kept in a temporary file."""


def map_chunks(function: Callable[[pa.Array], T], cells: pa.Array | pa.ChunkedArray) -> Iterator[T]:
    """Apply a function to each chunk, on all cores. There is at least one. Closing skips the rest."""

    def apply(start: int) -> T:
        return function(combined(cells[start : start + CHUNK_ROWS]))

    if len(cells) <= CHUNK_ROWS:
        yield apply(0)
        return
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield from pool.map(apply, range(0, len(cells), CHUNK_ROWS))


def combined(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The cells as one array, which is a copy only if they are in several."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def first_present(cells: pa.Array | pa.ChunkedArray, count: int) -> Any:
    """The first `count` cells that are not null."""
    end = count
    while len(found := cells[:end].drop_null()) < count and end < len(cells):
        end *= 8
    return found[:count]


def spilled(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table | None:
    """Gather batches into a table that is mapped from a nameless file; None if that cannot be written."""
    try:
        with tempfile.TemporaryFile(dir=cache("tables")) as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            file.flush()
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def filtered(table: pa.Table, kept: NDArray[np.bool_]) -> pa.Table:
    """The rows where `kept` is true."""
    if table.nbytes < SPILLED_FROM_BYTES:
        return table.filter(kept)
    parts = (
        table[n : n + CHUNK_ROWS].filter(kept[n : n + CHUNK_ROWS]) for n in range(0, len(table), CHUNK_ROWS)
    )
    found = spilled((batch for part in parts for batch in part.to_batches()), table.schema)
    return table.filter(kept) if found is None else found
