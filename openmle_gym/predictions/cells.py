"""Predictions and labels that are an array for each row, such as an image or a mask.

They are held as an object array with one entry for each row, so rows are picked and joined as in any other
task, and no cell is copied. An entry is float32, or bool for a true mask. One with no axes is a constant.
"""

import base64
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

MARK = b"arrays "
"""Begins what `pack` gives."""
EXPRESSION = """f"{array.shape} {base64.b64encode(array.astype('float32').tobytes()).decode()}\""""
"""How a script writes an array into a cell of submission.csv."""
SHAPE = re.compile(r"\(([\d, ]*)\) ")


def as_rows(arrays: Iterable[Array]) -> Array:
    """Make the object array. `np.array` would stack entries of one shape."""
    return np.fromiter(arrays, object)


def constant(value: float) -> Array:
    """One row that has this value in every cell."""
    return as_rows([np.array(value, np.float32)])


def fit(one: Array, other: Array) -> bool:
    """Whether two entries can be compared cell by cell."""
    return one.shape == other.shape or not one.ndim or not other.ndim


def to_text(array: Array) -> str:
    """Write an entry as a cell of a table: as `EXPRESSION` does, or a constant as a number."""
    if not array.ndim:
        return str(array.astype(np.float32))
    return f"{array.shape} {base64.b64encode(array.astype(np.float32).tobytes()).decode()}"


def from_text(text: str) -> Array:
    """Read what `to_text` wrote, or nested lists of numbers. Raises `ValueError`."""
    if head := SHAPE.match(text):
        shape = tuple(map(int, head[1].replace(",", " ").split()))
        data = base64.b64decode(text[head.end() :], validate=True)
        if len(data) != 4 * math.prod(shape):
            raise ValueError(f"{len(data):,} bytes are not float32 numbers of shape {shape}")
        return np.frombuffer(data, np.float32).reshape(shape)
    try:
        with np.errstate(over="ignore"):
            return np.array(json.loads(text), np.float32)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{text[:40]!r} is no array") from error


def pack(rows: Array) -> bytes:
    """Serialise as a line of shapes, and then all cells."""
    head = MARK + json.dumps([row.shape for row in rows]).encode()
    padded = head + b" " * (-(len(head) + 1) % 4) + b"\n"  # Aligned cells are faster to compute with.
    return b"".join([padded, *(np.ascontiguousarray(row, "<f4").data for row in rows)])


def unpack(data: bytes) -> Array:
    """Undo `pack`. The entries are read-only views of `data`."""
    start = data.index(b"\n") + 1
    return cut(np.frombuffer(data, "<f4", offset=start), json.loads(data[len(MARK) : start]))


def cut(flat: Array, shapes: Sequence[Shape]) -> Array:
    """Cut a run of cells into entries of these shapes."""
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return as_rows(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))


def mean(members: Sequence[Array], weights: Sequence[float]) -> Array:
    """Average the members' entries for each row.

    Where a test row's shape is unknown, members may disagree on it. The first one's shape then stands.
    """
    if len(members) == 1:
        return members[0]

    def of_row(entries: Sequence[Array]) -> Array:
        total = np.zeros(next((entry.shape for entry in entries if entry.ndim), ()), np.float32)
        parts = [pair for pair in zip(entries, weights, strict=True) if fit(pair[0], total)]
        whole = sum(weight for _, weight in parts)
        for entry, weight in parts:
            total += np.float32(weight / whole) * entry
        return total

    return as_rows(map(of_row, zip(*members, strict=True)))


def distances(one: Array, other: Array, power: int) -> Array:
    """Each row's mean absolute difference, to this power. It is infinite where the shapes differ."""
    return np.array(
        [
            np.mean(np.abs(np.subtract(a, b, dtype=float)) ** power) if fit(a, b) else np.inf
            for a, b in zip(one, other, strict=True)
        ]
    )


def count(rows: Array) -> int:
    return sum(row.size for row in rows)


def sample(y_true: Array, others: Iterable[Array], most: int) -> list[Array]:
    """Keep about `most` cells, the same share of each row. Return those of `y_true`, then of each other."""
    share, random = most / max(count(y_true), 1), np.random.default_rng(0)
    kept = [
        np.sort(random.integers(row.size, size=math.ceil(share * row.size))) if share < 1 else slice(None)
        for row in y_true
    ]
    return [
        as_rows(
            np.broadcast_to(entry, row.shape).flat[cells]
            for entry, row, cells in zip(rows, y_true, kept, strict=True)
        )
        for rows in (y_true, *others)
    ]
