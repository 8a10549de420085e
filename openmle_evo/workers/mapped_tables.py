"""Keep a large dataset's arrays in one file in the cache, which the driver and its workers all map.

So a machine holds them once. The driver's mapping outlives the file, and can supply any node that lacks it.
"""

import contextlib
import functools
import mmap
import pickle
import time
import uuid
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from openmle_gym.dataset import ROW_FIELDS, Dataset
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import cache

MAPPED_FROM_BYTES = 64 << 20
"""A smaller dataset is quicker to pass through Ray's object store."""
ALIGNMENT = 64
PIECE_BYTES = 32 << 20
KEPT_SECONDS = 24 * 3600
OPEN_FILES = 4


@dataclass(frozen=True)
class Layout:
    """How to make the arrays from the file, which holds only their bytes."""

    name: str
    """The file's name. It ends in a checksum of the content."""
    pickled: bytes
    spans: tuple[slice, ...]

    def arrays(self, content: mmap.mmap) -> dict[str, Any]:
        """The dataset's `ROW_FIELDS`, as read-only views of the file."""
        view = memoryview(content)
        return dict(pickle.loads(self.pickled, buffers=[view[span] for span in self.spans]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MappedDataset(Dataset):
    """A dataset on the driver whose arrays are views of `content`."""

    layout: Layout
    content: mmap.mmap

    def outline(self) -> Dataset:
        """The dataset without its arrays, for `filled`."""
        empty: dict[str, Any] = dict.fromkeys(ROW_FIELDS)
        return Dataset(**_fields(self) | empty)

    def pieces(self) -> Iterator[bytes]:
        """Yield the content in pieces, then an empty one that marks the end."""
        for start in range(0, len(self.content) + PIECE_BYTES, PIECE_BYTES):
            yield self.content[start : start + PIECE_BYTES]


def mapped(dataset: Dataset) -> Dataset:
    """On the driver: move a large dataset into a file, which is removed when the result is no longer used.

    Drop the original, to free its memory. If the file cannot be written, the dataset is returned as it is.
    """
    if dataset.nbytes < MAPPED_FROM_BYTES:
        return dataset
    buffers: list[pickle.PickleBuffer] = []
    arrays = {name: getattr(dataset, name) for name in ROW_FIELDS}
    pickled, spans, delivery = pickle.dumps(arrays, 5, buffer_callback=buffers.append), [], uuid.uuid4().hex
    try:
        with _draft(delivery) as file:
            for buffer in buffers:
                start = file.tell()
                spans.append(slice(start, start + file.write(buffer.raw())))
                file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
        content = _map(_path(delivery))
        layout = Layout(f"{dataset.fingerprint[:24]}-{_checksum(content)}", pickled, tuple(spans))
        path = _path(delivery).replace(_path(layout.name))
    except OSError as error:
        logger.debug(f"The tables stay in memory: {error}")
        return dataset
    weakref.finalize(content, path.unlink, missing_ok=True)
    return MappedDataset(**_fields(dataset) | layout.arrays(content), layout=layout, content=content)


def filled(outline: Dataset, layout: Layout) -> Dataset:
    """On a worker: give an outline its arrays. Raises `OSError` unless they have `arrived`."""
    return replace(outline, **layout.arrays(_checked(layout.name)))


def arrived(name: str) -> bool:
    """On a worker: whether the file is here and intact, or was when this process mapped it."""
    try:
        _checked(name)
    except (OSError, ValueError):  # The latter if it is empty.
        return False
    return True


def receive(name: str, delivery: str, piece: bytes) -> None:
    """On a worker: store one of `MappedDataset.pieces`. The file gets its name only with the last."""
    with _draft(delivery) as file:
        file.write(piece)
    if not piece:
        _path(delivery).replace(_path(name))


@functools.lru_cache(OPEN_FILES)
def _checked(name: str) -> mmap.mmap:
    content = _map(_path(name))
    if not name.endswith(_checksum(content)):
        raise OSError(f"{_path(name)} is damaged")
    _path(name).touch()
    return content


@contextlib.contextmanager
def _draft(delivery: str) -> Iterator[BinaryIO]:
    """Append to a file, which is removed if that fails. Files that nobody has opened lately make room."""
    for path in _path(delivery).parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()
    try:
        with _path(delivery).open("ab") as file:
            yield file
    except BaseException:
        _path(delivery).unlink(missing_ok=True)
        raise


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _checksum(content: mmap.mmap) -> str:
    """The length and a sum. That finds accidents, and is as fast as reading."""
    return f"{len(content):x}-{np.frombuffer(content, np.uint64, len(content) // 8).sum():016x}"


def _path(name: str) -> Path:
    return cache("tables") / name


def _fields(dataset: Dataset) -> dict[str, Any]:
    return {field.name: getattr(dataset, field.name) for field in fields(Dataset)}
