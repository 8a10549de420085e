"""A raw download as a sandbox's input/, for a model that is to make a task of it."""

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from openmle_gym.errors import InputError
from openmle_gym.sandbox.base import Limits, Sandbox
from openmle_gym.sandbox.scratch import publish
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.unpacking import is_archive, is_visible, unpack
from openmle_gym.tool import inside
from openmle_gym.tool.turn import Turn, TurnOutput, calling, execute, read

LISTED_FOLDERS, LISTED_FILES = 40, 8


class Download:
    """Runs a model's code on a folder, an archive's content or one file.

    Hidden files are left out, as are links that lead out of the folder.
    """

    def __init__(self, sandbox: Sandbox, path: Path) -> None:
        self._sandbox, self.environment = sandbox, sandbox.environment
        self._inputs = sandbox.scratch / "download"
        (self._inputs / inside.FOLDER).mkdir(parents=True)
        top = unpacked(path) if is_archive(path) else path.resolve()
        self._sizes: dict[Path, dict[str, int]] = defaultdict(dict)
        for file, name in _files(top) if top.is_dir() else [(top, Path(path.name))]:
            self._sizes[name.parent][name.name] = self._add(file, self._inputs / name)
        if not self._sizes:
            raise InputError(f"{path} holds no files")
        publish(self._inputs)

    def listing(self) -> str:
        """List the first folders, each with its first files and their sizes."""
        lines = []
        for folder in sorted(self._sizes, key=lambda folder: (len(folder.parts), folder))[:LISTED_FOLDERS]:
            sizes = self._sizes[folder]
            first = ", ".join(f"{name!r} ({size:,} B)" for name, size in islice(sizes.items(), LISTED_FILES))
            lines.append(
                f"{str(folder)!r}, {len(sizes):,} file(s): {first}{', ...' * (len(sizes) > LISTED_FILES)}"
            )
        more = len(self._sizes) - len(lines)
        return "\n".join(lines + [f"and {more:,} more folders"] * bool(more))

    def turn(self, turn: Turn, limits: Limits) -> TurnOutput:
        """Run one call of the `python` tool."""
        return read(execute(self._sandbox, self._inputs, turn, limits), turn)

    def build(self, script: str, limits: Limits, folder: Path) -> str:
        """Run a script that writes task/, and copy its files to a new `folder`. Return any failure."""
        archive = self._sandbox.scratch / "task.zip"
        try:
            program = calling(inside.build, script)
            execution = self._sandbox.run(program, self._inputs, limits, output=archive)
            if execution.status != "ok":
                return execution.log.strip()
            folder.mkdir()
            unpack(archive, folder)
        except InputError as error:
            return str(error)
        finally:
            archive.unlink(missing_ok=True)
        return ""

    def interrupt(self) -> None:
        self._sandbox.interrupt()

    def _add(self, file: Path, target: Path) -> int:
        """Link a file, or copy it if the code could change it or could not read it. Return its size."""
        target.parent.mkdir(parents=True, exist_ok=True)
        status = file.stat()
        if self.environment.confined and status.st_mode & stat.S_IROTH:
            with suppress(OSError):  # Another file system.
                os.link(file, target)
                return status.st_size
        shutil.copyfile(file, target)
        return status.st_size


def _files(top: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each regular file, with its path in `top`."""
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(filter(is_visible, folders))
        for path in (Path(parent, name) for name in sorted(filter(is_visible, names))):
            if path.is_file() and (file := path.resolve()).is_relative_to(top.resolve()):
                yield file, path.relative_to(top)
