"""The feature cache: what `prepare_NAME` has returned, on this machine's disk, shared by all its runs.

A feature's folder is named by a hash of all that its entries depend on. It holds pieces, which between them
cover the rows prepared so far, and gathered files, which have one split's rows in order. A file's name holds
its checksum, so a damaged file counts as a missing one. Nothing here unpickles a file.
"""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path

import numpy as np

from openmle_gym.rows import Rows
from openmle_gym.sandbox.base import Environment
from openmle_gym.system.paths import cache

FORMAT = 1
MOST_BYTES = 200 << 30
DISK_SHARE = 0.4
"""The cache takes at most this share of the room that its disk would have without it."""
ROWS = ".rows"


def key(code: str, fingerprint: str, environment: Environment) -> str:
    """Name a feature by the code that makes it, the data, and the sandbox's libraries and weights."""
    sandbox = environment.model_dump_json(include={"python", "libraries", "weights", "confined"})
    return _digest(f"{FORMAT} {fingerprint} {sandbox} {code}".encode(errors="replace"))


@dataclass(frozen=True)
class Piece:
    """A file with the features of these rows, in this order."""

    path: Path
    rows: Rows


def folder(key: str) -> Path:
    return _root() / key


def listing(piece: Path) -> Path:
    """The file that lists a piece's rows."""
    return piece.with_name(piece.name.partition("-")[0] + ROWS)


def find(key: str, rows: Rows) -> Path | None:
    """Find a sound file that has exactly these rows, in this order."""
    return next(_sound(key, _digest(rows.tobytes())), None)


def pieces(key: str) -> list[Piece]:
    """List a feature's sound pieces."""
    found = []
    for file in sorted(folder(key).glob(f"*{ROWS}")):
        with suppress(OSError):
            packed = file.read_bytes()
            if _digest(packed) == file.stem and (path := next(_sound(key, file.stem), None)):
                found.append(Piece(path, np.frombuffer(packed, np.int64)))
    return found


def missing(found: list[Piece], rows: Rows) -> Rows:
    """Give those of `rows` that no piece has."""
    return rows[~np.isin(rows, np.concatenate([rows[:0], *(piece.rows for piece in found)]))]


def add(key: str, rows: Rows, file: Path, *, is_piece: bool) -> None:
    """Store a link to a file, and drop the files that were used longest ago if the cache is then too large.

    If the disk is full or the cache is deleted meanwhile, nothing is stored.
    """
    with suppress(OSError):
        path = folder(key) / f"{_digest(rows.tobytes())}-{_checksum(file)}"
        path.parent.mkdir(exist_ok=True)
        if is_piece:
            listing(path).write_bytes(rows.tobytes())
        os.link(file, path)
    trim()


def trim(most: int | None = None) -> None:
    """Drop the least recently used files until at most this many bytes are left; by default, the budget."""
    files = []
    for path in _root().glob("*/*-*"):
        with suppress(OSError):
            files.append((path.stat(), path))
    size = sum(status.st_size for status, _ in files)
    if most is None:
        most = min(MOST_BYTES, int(DISK_SHARE * (size + shutil.disk_usage(_root()).free)))
    for status, path in sorted(files, key=lambda pair: pair[0].st_atime_ns):
        if size <= most:
            break
        size -= status.st_size
        _drop(path)


def _sound(key: str, name: str) -> Iterator[Path]:
    """Yield the files for these rows whose checksums hold, and mark them as used. Drop the others."""
    for path in sorted(folder(key).glob(f"{name}-*")):
        try:
            sound = path.name == f"{name}-{_checksum(path)}"
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        except OSError:
            continue
        if sound:
            yield path
        else:
            _drop(path)


def _drop(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        listing(path).unlink(missing_ok=True)
        path.parent.rmdir()


def _checksum(path: Path) -> str:
    """Compute a file's checksum, once for each version of it in each process."""
    status = path.stat()
    return _read_checksum(path, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)
def _read_checksum(path: Path, *version: int) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _root() -> Path:
    return cache("features")
