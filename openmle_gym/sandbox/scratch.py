"""A sandbox's own folder on the host, which is removed even if its owner is killed."""

import fcntl
import os
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from openmle_gym.system.paths import bundled, cache

STAGES = Path(__file__).parents[1] / "staged" / "stages.py"
LONGEST_TEMPORARY = 72
"""A socket's path has at most 107 bytes, of which multiprocessing needs 32 below the temporary folder."""


class Scratch:
    """A locked folder in the cache. Making one removes those whose owners have died.

    It lies in the cache so that inputs can be hard links to cached files. `inputs` is the caller's. The
    sandbox sees only `writable`, its working and temporary folders, and `shared`: a copy of the runner, and
    `slot`, which holds the running program and its input.
    """

    def __init__(self) -> None:
        # A lock says nothing of an owner on another machine that shares this home folder.
        parent = cache("scratch").resolve() / f"{zlib.crc32(os.uname().nodename.encode()):x}"
        parent.mkdir(exist_ok=True)
        with FileLock(parent / "lock"):
            abandoned = [(path, lock) for path in parent.glob("box-*") if (lock := _claim(path)) is not None]
            self.folder = Path(tempfile.mkdtemp(prefix="box-", dir=parent))
            self._locks = [_claim(self.folder)]
        for path, lock in abandoned:
            _remove(path)
            os.close(lock)
        self.inputs = self.make("inputs")
        self.shared = self.make("shared")
        self._locks.append(_claim(self.shared))  # The runner watches this one.
        self.slot = self.make("shared/slot")
        shutil.copytree(bundled("sandboxes") / "runner", self.shared / "runner")
        shutil.copyfile(STAGES, self.shared / "openmle_stages.py")
        publish(self.shared)
        self.writable = self.make("work"), self.make("t")
        for folder in self.writable:
            folder.chmod(0o777)  # For a container's user.

    def make(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name

    def temporary(self) -> Path:
        """Return the temporary folder, by way of a link if its own path leaves no room for a socket."""
        folder = self.writable[1]
        if len(os.fsencode(folder)) > LONGEST_TEMPORARY:
            with suppress(OSError):
                _short_link(self.folder).symlink_to(folder)
                return _short_link(self.folder)
        return folder

    def close(self) -> None:
        _remove(self.folder)
        locks, self._locks = self._locks, []
        for lock in filter(None, locks):
            os.close(lock)


def _short_link(folder: Path) -> Path:
    return Path("/tmp", f"openmle-{folder.name}")


def _remove(folder: Path) -> None:
    with suppress(OSError):
        _short_link(folder).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _claim(folder: Path) -> int | None:
    """A descriptor that locks the folder until it is closed or its process dies; None if it is taken."""
    with suppress(FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        os.close(descriptor)
    return None


def publish(folder: Path) -> None:
    """Let a container's user read a tree. The cache's own mode still keeps this machine's users out."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            mode, needed = path.stat().st_mode, 0o005 if path.is_dir() else 0o004
            if mode & needed != needed:
                path.chmod(mode | needed)
