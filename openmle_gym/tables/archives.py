"""Unpack each archive once, into the cache, and cache other folders that are costly to make."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from filelock import FileLock

from openmle_gym.system import atomic, paths
from openmle_gym.tables.unpacking import is_archive, unpack


def locate(folder: Path, relative: str) -> Path:
    """Resolve a relative path, which may lead through archives as if they were folders."""
    path = folder
    for part in PurePosixPath(relative).parts:
        path = (unpacked(path) if is_archive(path) else path) / part
    return path


def unpacked(archive: Path) -> Path:
    """Return the cached folder with the archive's content."""
    stat = archive.stat()
    identity = f"{archive.resolve()} {stat.st_size} {stat.st_mtime_ns}"
    return cached("archives", identity, lambda folder: unpack(archive, folder))


def cached(
    section: str, identity: str, fill: Callable[[Path], None], is_whole: Callable[[Path], bool] = Path.is_dir
) -> Path:
    """Return the cache's folder for `identity`, and `fill` it first unless it `is_whole`.

    The folder appears only when it is complete.
    """
    folder = paths.cache(section) / hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
    with FileLock(folder.with_suffix(".lock")):
        if not is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with atomic.replacing(folder) as draft:
                draft.mkdir()
                fill(draft)
    return folder
