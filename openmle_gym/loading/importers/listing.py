"""List folders and open tables, ignoring hidden files and what operating systems leave behind."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.side_files import TYPES, suffix
from openmle_gym.tables import io
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.unpacking import is_archive, is_visible

MAX_FILES = 5_000_000


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name))


def innermost(folder: Path) -> Path:
    """Descend through folders that hold only one folder, as archives often have."""
    inside = entries(folder)
    wrapped = len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink()
    return innermost(inside[0]) if wrapped else folder


def enclosing(folder: Path, middle: str) -> Path | None:
    """The ROOT of ROOT/`middle`/public, if the folder is one of those three."""
    for root, inside in ((folder, ""), (folder.parent, middle), (folder.parent.parent, f"{middle}/public")):
        if root / inside == folder and (root / middle / "public").is_dir():
            return root
    return None


def is_table(path: Path) -> bool:
    """Whether the file is a table, perhaps zipped by itself as train.csv.zip."""
    return io.suffix(Path(path.name.removesuffix(".zip"))) in io.SUFFIXES and path.is_file()


def open_table(path: Path, sheet: str | None = None) -> pa.Table:
    if is_archive(path):
        inside = [each for each in entries(innermost(unpacked(path))) if is_table(each)]
        if len(inside) != 1:
            raise InputError(f"{path} must hold one table, but holds {len(inside)}")
        path = inside[0]
    return io.read_table(path, sheet)


def side_files(folder: Path) -> Iterator[str]:
    """The paths, relative to the folder, of all the images, sounds and texts under it."""
    seen, count = set(), 0
    for parent, children, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        children[:] = [] if real in seen else sorted(filter(is_visible, children))
        if real not in seen:
            prefix = f"{parent}/".removeprefix(f"{folder}/")
            yield from (prefix + name for name in sorted(names) if suffix(name) in TYPES and is_visible(name))
        seen.add(real)
        count += len(names)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files")
