"""Hash cells to 64 bits. Sorting those finds repeats in a long column, in little time and memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.tables.chunks import map_chunks

Hashes = NDArray[np.uint64]

HASHED_FROM_ROWS = 1_000_000
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
WORD = 8


def count_distinct(cells: pa.Array | pa.ChunkedArray) -> int:
    """Count the distinct values, with null as one. In a long column, they are told apart by their hashes."""
    if len(cells) < HASHED_FROM_ROWS:
        return len(cells.unique())
    found = hashes(cells)
    found.sort()
    return 1 + int(np.count_nonzero(found[1:] != found[:-1]))


def repeated(found: Hashes) -> NDArray[np.bool_]:
    """Mark the hashes that occur more than once."""
    ordered = np.sort(found)
    return np.asarray(pc.is_in(pa.array(found), pa.array(ordered[1:][ordered[1:] == ordered[:-1]])))


def hashes(cells: pa.Array | pa.ChunkedArray, before: Hashes | None = None) -> Hashes:
    """Hash each number or text. Given those of the columns `before`, turn them into hashes of the rows."""
    found, start = np.zeros(len(cells), np.uint64) if before is None else before, 0
    for part in map_chunks(_of_chunk, cells):
        found[start : start + len(part)] = found[start : start + len(part)] * GOLDEN + part
        start += len(part)
    return found


def _of_chunk(cells: pa.Array) -> Hashes:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = cells.fill_null(0).to_numpy()
        found = numbers.view(f"u{numbers.itemsize}").astype(np.uint64)
    else:
        found = _of_texts(cells.cast(pa.large_string()).fill_null(""))
    if cells.null_count:
        found[np.asarray(cells.is_null())] = GOLDEN
    return _mixed(found)


def _of_texts(cells: pa.Array) -> Hashes:
    """Cut each text into words of eight bytes, and add up the hashes of each word and its position."""
    _, offsets, characters = cells.buffers()
    ends = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    padded = np.concatenate(
        [np.frombuffer(characters, np.uint8)[ends[0] : ends[-1]], np.zeros(WORD, np.uint8)]
    )
    lengths = np.diff(ends)
    counts = lengths // WORD + 1
    firsts = np.cumsum(counts) - counts
    positions = np.arange(counts.sum()) - firsts.repeat(counts)
    from_each_byte: Hashes = np.ndarray(len(padded) - WORD + 1, "<u8", padded, strides=(1,))
    words = from_each_byte[(ends[:-1] - ends[0]).repeat(counts) + WORD * positions]
    # A text's last word runs on into the next text. One set bit marks where it ends.
    end_bit = np.uint64(1) << (8 * (lengths % WORD)).astype(np.uint64)
    lasts = firsts + counts - 1
    words[lasts] = words[lasts] & (end_bit - np.uint64(1)) | end_bit
    words += positions.view(np.uint64) * GOLDEN
    return np.add.reduceat(_mixed(words), firsts)


def _mixed(values: Hashes) -> Hashes:
    """SplitMix64's finaliser, in place. No two values give the same result."""
    for shift, odd in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(odd)
    values ^= values >> np.uint64(31)
    return values
