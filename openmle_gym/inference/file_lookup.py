"""Find the side files of new rows: by the task's own pattern, by path or by name, also inside archives."""

import os
import re
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.tables import parsing
from openmle_gym.tables.column_names import match
from openmle_gym.tables.unpacking import SUFFIXES, is_archive, is_visible, members, unpack

FIELD = re.compile(r"\{(.+?)\}")

Paths = list[Path | None]
"""A file for each row that names one. A path may lead into an archive as if that were a folder."""


class FilePattern(Record):
    """Where the task had the files of a column."""

    train: str | None = None
    """A path in which {COLUMN} stands for the row's cell."""
    test: str | None = None
    suffixes: tuple[str, ...] = ()


class NoFiles(InputError):
    """None of the rows' files was found."""


class FileLookup:
    """Finds side files and extracts them from archives. Extracted copies live as long as this object."""

    def __init__(self) -> None:
        self._members: dict[Path, set[str]] = {}
        self._stems: dict[Path, dict[str, list[str]]] = {}
        self._scratch: Path | None = None

    def find(
        self,
        column: str,
        where: FilePattern,
        given: Mapping[str, pa.ChunkedArray],
        id: str | None,
        table: Path,
    ) -> Paths | None:
        """Find each row's file, starting from the table's folder.

        Returns None if the table has no column that identifies the files. Raises `InputError` if some are
        missing.
        """
        folder, part = table.parent, role(table)
        # The training rows' pattern is for them alone: another row may have the same id.
        pattern = where.train if part == "train" else where.test or where.train
        fields = [match(field, list(given)) for field in FIELD.findall(pattern or "")]
        wanted: set[Path] = set()
        missing = []
        if pattern and None not in fields and (column in fields or column not in given):
            rows = zip(*(parsing.trimmed(given[str(field)]).to_pylist() for field in fields), strict=True)
            layout = "{}".join(FIELD.split(pattern)[::2])
            paths: Paths = [None if None in row else folder / layout.format(*row) for row in rows]
            wanted = set(filter(None, paths))
            if not (missing := [path for path in wanted if not self._exists(path)]):
                return paths
        key = column if column in given else fields[0] if len(fields) == 1 and fields[0] else id
        names = parsing.trimmed(given[key]).to_pylist() if key and key in given else []
        matches = self._by_name(filter(None, names), folder, part, where.suffixes)
        unclear = [name for name, files in matches.items() if len(files) != 1]
        if not unclear and (names or not missing):
            return [name and matches[name][0] for name in names] or None
        causes = [f"{min(missing)} does not exist"] if missing else []
        causes += [
            f"{len(matches[name])} files under {folder} are named {name[:60]!r}" for name in unclear[:1]
        ]
        error = InputError if any(matches.values()) or len(missing) < len(wanted) else NoFiles
        raise error(f"{', and '.join(causes)}; give each row's path in a column {column!r}")

    def fetch(self, paths: Paths) -> Paths:
        """Extract the files that lie in archives, and return an ordinary path for each row."""
        wanted: dict[Path, set[str]] = defaultdict(set)
        for path in set(paths):
            if path and (inside := _split(path)):
                wanted[inside[0]].add(inside[1])
        copies: dict[Path, Path] = {}
        for archive, names in wanted.items():
            if self._scratch is None:
                self._scratch = Path(tempfile.mkdtemp())
                weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            unpack(archive, folder, names)
            copies |= {archive / name: folder / name for name in names}
        return [path and copies.get(path, path) for path in paths]

    def _exists(self, path: Path) -> bool:
        inside = _split(path)
        return inside[1] in self._inside(inside[0]) if inside else os.path.isfile(path)  # noqa: PTH113

    def _inside(self, archive: Path) -> set[str]:
        if archive not in self._members:
            self._members[archive] = set(members(archive))
        return self._members[archive]

    def _by_name(
        self, names: Iterable[str], folder: Path, part: str, suffixes: Sequence[str]
    ) -> dict[str, list[Path]]:
        """The likeliest files for each name, which is a path from the folder or the end of one."""
        stems = self._stems.setdefault(folder, defaultdict(list))
        found = {}
        for name in dict.fromkeys(names):
            end = name.replace("\\", "/").removeprefix("./")
            if self._exists(folder / end):
                found[name] = [folder / end]
                continue
            for file in () if stems else self._beneath(folder):
                base = file.rpartition("/")[2]
                stems[base].append(file)
                stems[base.rpartition(".")[0]].append(file)
            matches = [
                file
                for file in dict.fromkeys(stems[end.rpartition("/")[2]])
                if any(f"/{each}".endswith(f"/{end}") for each in (file, file.rpartition(".")[0]))
            ]
            alike = [file for file in matches if file.lower().endswith(tuple(suffixes))]
            matches = alike or [file for file in matches if file.endswith(end)] or matches
            matches = [file for file in matches if part in file.lower().rpartition("/")[0]] or matches
            matches = [file for file in matches if not _split(folder / file)] or matches
            found[name] = [folder / file for file in matches]
        return found

    def _beneath(self, folder: Path) -> Iterator[str]:
        seen = set()
        for parent, children, names in os.walk(folder, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = filter(is_visible, children)
            prefix = f"{os.path.relpath(parent, folder)}/".removeprefix("./")
            yield from (prefix + name for name in names if is_visible(name))
        for archive in filter(is_archive, folder.iterdir() if folder.is_dir() else ()):
            with suppress(InputError):
                inside = (name for name in self._inside(archive) if all(map(is_visible, name.split("/"))))
                yield from (f"{archive.name}/{name}" for name in inside)


def role(table: Path) -> str:
    """Return `train` or `test` for a table that is named so, and otherwise the table's own name."""
    name = table.name.lower().partition(".")[0]
    if re.search(r"(?<![a-z])test|submission", name):
        return "test"
    return "train" if re.search(r"(?<![a-z])train", name) else name


def _split(path: Path) -> tuple[Path, str] | None:
    """The archive that the path leads into, and the rest of the path."""
    for place, part in enumerate(path.parts[:-1], 1):
        if part.lower().endswith(SUFFIXES) and is_archive(archive := Path(*path.parts[:place])):
            return archive, "/".join(path.parts[place:])
    return None
