"""The input/ folders of one sandbox. The latest stay on disk, so only their first use pays for staging."""

import os
import shutil
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path

from openmle_gym.dataset import Dataset
from openmle_gym.errors import SandboxError
from openmle_gym.sandbox.base import Execution

MOST_FOLDERS = 32
MOST_BYTES = 8 << 30
"""For the tables in all folders but the latest two. Side files are links, and take no room."""


class InputFolders:
    """Stages folders under `scratch` on demand, and again if their files are deleted."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._folders: dict[Hashable, tuple[Path, int, int]] = {}
        """Each folder, how many files it had, and the bytes of its tables. The latest used comes last."""

    def run(
        self, dataset: Dataset, key: Hashable, stage: Callable[[Path], None], run: Callable[[Path], Execution]
    ) -> Execution:
        """Call `run` on the folder that `stage` fills, and again if files were deleted meanwhile."""
        try:
            folder, files = self._folder(dataset, key, stage)
            execution = run(folder)
            return run(self._folder(dataset, key, stage)[0]) if _count(folder) < files else execution
        except OSError as error:
            raise SandboxError(f"the program's input could not be written: {error}") from error

    def _folder(self, dataset: Dataset, key: Hashable, stage: Callable[[Path], None]) -> tuple[Path, int]:
        key = dataset.fingerprint, key
        found = self._folders.pop(key, None)
        if found and _count(found[0]) < found[1]:
            shutil.rmtree(found[0], ignore_errors=True)
            found = None
        if found is None:
            self._make_room()
            folder = self._stage(dataset, stage)
            tables = (*folder.glob("t*.csv"), *folder.glob(".*/rows.*"))
            found = folder, _count(folder), sum(path.stat().st_size for path in tables)
        self._folders[key] = found
        return found[:2]

    def _make_room(self) -> None:
        folders = self._folders
        while len(folders) >= MOST_FOLDERS or (
            len(folders) > 1 and sum(size for _, _, size in folders.values()) > MOST_BYTES
        ):
            shutil.rmtree(folders.pop(next(iter(folders)))[0], ignore_errors=True)

    def _stage(self, dataset: Dataset, stage: Callable[[Path], None]) -> Path:
        folder = self.empty()
        try:
            stage(folder)
        except FileNotFoundError:
            from openmle_gym.loading.load import restore  # A worker seldom needs the importers.

            restore(dataset)
            shutil.rmtree(folder)
            folder = self.empty()
            stage(folder)
        return folder

    def empty(self) -> Path:
        """Make a folder that a sandbox may read."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        folder.chmod(0o755)
        return folder


def _count(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))
