"""Extract files from zip and tar archives, within limits on their size and number."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from openmle_gym.errors import InputError
from openmle_gym.tables.io import check_size

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 4096 << 30
MAX_FILES = 20_000_000


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave in folders."""
    return not name.startswith((".", "__MACOSX", "~$"))


def members(archive: Path) -> list[str]:
    """List the paths of an archive's files."""
    with _as_input_error(archive):
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return [_path(member.filename) for member in zipped.infolist() if not member.is_dir()]
        return [name for name, _ in _tarred(archive)]


def unpack(archive: Path, folder: Path, wanted: Container[str] | None = None) -> None:
    """Extract all files, or those `wanted`. Links are skipped, since they could lead anywhere."""
    with _as_input_error(archive):
        files = _zipped(archive, folder, wanted) if zipfile.is_zipfile(archive) else _tarred(archive)
        for name, content in files:
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{archive} holds {name!r}, which leads out of the archive")
            if wanted is None or name in wanted:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with content, (folder / path).open("wb") as file:
                    shutil.copyfileobj(content, file)


def check_room(folder: Path, needed: int, what: object, variable: str = "XDG_CACHE_HOME") -> None:
    """Raise `InputError` unless the folder's disk has `needed` bytes free."""
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"{what} needs {needed / 2**30:,.1f} GB in {folder.parent}, which has less free; "
            f"set {variable} to a larger disk"
        )


@contextmanager
def _as_input_error(archive: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from error


def _path(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/")))


def _zipped(archive: Path, folder: Path, wanted: Container[str] | None) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        files = [member for member in zipped.infolist() if not member.is_dir()]
        files = [member for member in files if wanted is None or _path(member.filename) in wanted]
        size = sum(member.file_size for member in files)
        _check_limits(archive, len(files), size)
        check_room(folder, size, archive, "XDG_CACHE_HOME" if wanted is None else "TMPDIR")
        for member in files:
            yield _path(member.filename), zipped.open(member)


def _tarred(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    size = 0
    with tarfile.open(archive) as tarred:
        for count, member in enumerate(tarred, 1):
            size += member.size
            _check_limits(archive, count, size)
            if member.isfile() and (content := tarred.extractfile(member)):
                yield _path(member.name), content


def _check_limits(archive: Path, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise InputError(f"{archive} holds more than the limit of {MAX_FILES:,} files")
    check_size(archive, size, MAX_BYTES)
