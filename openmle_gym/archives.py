"""Unpacks each archive once, into the cache."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from openmle_gym import folders
from openmle_gym.errors import InputError
from openmle_gym.tables import check_size

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 4096 << 30
MAX_FILES = 20_000_000


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def locate(folder: Path, relative: str) -> Path:
    """The path, which may lead through archives as if they were folders."""
    path = folder
    for part in PurePosixPath(relative).parts:
        path = (unpacked(path) if is_archive(path) else path) / part
    return path


def unpacked(archive: Path) -> Path:
    stat = archive.stat()
    identity = f"{archive.resolve()} {stat.st_size} {stat.st_mtime_ns}"
    try:
        return cached("archives", identity, lambda folder: _unpack(archive, folder))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from error


def cached(shelf: str, identity: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder for `identity`. It is filled once, and appears only when it is complete."""
    folder = folders.cache(shelf) / hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:24]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def check_room(folder: Path, needed: int, what: object) -> None:
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"{what} needs {needed / 2**30:,.1f} GB in {folder.parent}, which has less free; "
            "set XDG_CACHE_HOME to a larger disk"
        )


def _unpack(archive: Path, folder: Path) -> None:
    """Only plain files come out: a link could lead anywhere."""
    for name, content in (_zipped if zipfile.is_zipfile(archive) else _tarred)(archive, folder):
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{archive} holds {name!r}, which leads out of the archive")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with content, (folder / path).open("wb") as file:
            shutil.copyfileobj(content, file)


def _zipped(archive: Path, folder: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        members = [member for member in zipped.infolist() if not member.is_dir()]
        size = sum(member.file_size for member in members)
        _check_limits(archive, len(members), size)
        check_room(folder, size, archive)
        for member in members:
            yield member.filename, zipped.open(member)


def _tarred(archive: Path, folder: Path) -> Iterator[tuple[str, IO[bytes]]]:
    size = 0
    with tarfile.open(archive) as tarred:
        for count, member in enumerate(tarred, 1):
            size += member.size
            _check_limits(archive, count, size)
            if member.isfile() and (content := tarred.extractfile(member)):
                yield member.name, content


def _check_limits(archive: Path, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise InputError(f"{archive} holds more than the limit of {MAX_FILES:,} files")
    check_size(archive, size, MAX_BYTES)
