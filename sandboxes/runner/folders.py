"""The folders that a program can write: on disk, but for a confined sandbox's shared memory."""

import ctypes
import mmap
import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from .libc import LIBC
from .processes import LINUX

SCRIPT, INPUT, SUBMISSION, OUTPUT = "program.py", "input", "submission.csv", "output"
SHARED_MEMORY = Path("/dev/shm")
BYTES_PER_INODE = 1024
GETDENTS = {"x86_64": 217, "aarch64": 61}
LONGEST_UNMEASURED = 5.0


class Folders:
    """The writable folders, which are emptied between programs. The first is the working folder.

    The names of files are a program's data too, so they are only ever read in a throwaway process.
    """

    def __init__(self, paths: list[str]) -> None:
        self.paths = [Path(path) for path in paths]
        self.work = self.paths[0]
        if self.work.stat().st_uid != os.getuid():
            os.umask(0)  # So that the host can remove what a killed container leaves.
        self._sweep()  # A file that a library made on import could carry data between programs.
        self._listed_when_empty = self._listed()
        self._measured = (0.0, 0)
        """When the files were last measured, and how much of the disk was free then."""
        self.restore()

    def memory(self) -> int:
        """The memory that they take, files that are deleted but still open included."""
        if SHARED_MEMORY not in self.paths:
            return 0
        usage = os.statvfs(SHARED_MEMORY)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize + (
            usage.f_files - usage.f_ffree
        ) * BYTES_PER_INODE

    def allow(self, most: int) -> int:
        """Begin to watch the disk for a program. Return what it may write: at most half of what is free."""
        self._measured = time.monotonic(), shutil.disk_usage(self.work).free
        return min(most, self._measured[1] // 2)

    def exceed(self, pids: list[int], limit: int) -> bool:
        """Whether the files take more than `limit`. They are measured if the disk fills, and now and then."""
        now, free = time.monotonic(), shutil.disk_usage(self.work).free
        if now - self._measured[0] < LONGEST_UNMEASURED and self._measured[1] - free < limit / 8:
            return False
        self._measured = now, free
        on_disk = [path for path in self.paths if path != SHARED_MEMORY]
        return not _apart(lambda: _disk_bytes(on_disk, pids) <= limit)

    def restore(self) -> None:
        """Undo what a program did to the folders themselves. In a container it does not own them."""
        for path in self.paths:
            with suppress(PermissionError):
                path.mkdir(exist_ok=True)
                path.chmod(0o700)
                os.utime(path, (0, 0))

    def clear(self) -> None:
        self.restore()
        for name in (SCRIPT, INPUT, SUBMISSION, OUTPUT):
            with suppress(OSError):
                (self.work / name).unlink()
        if self._listed() > self._listed_when_empty:
            self._sweep()
        self.restore()

    def _listed(self) -> int:
        """The size of the folders' listings, which grows with each entry."""
        if not LINUX or os.uname().machine not in GETDENTS:
            return sum(len(os.listdir(path)) for path in self.paths)  # noqa: PTH208
        total, number = 0, GETDENTS[os.uname().machine]
        with mmap.mmap(-1, 1 << 12) as buffer:
            for path in self.paths:
                folder = os.open(path, os.O_RDONLY)
                for _ in range(3):  # A file system may list `.` and `..` by themselves.
                    total += LIBC.syscall(
                        number, folder, ctypes.byref(ctypes.c_char.from_buffer(buffer)), 1 << 12
                    )
                os.close(folder)
        return total

    def _sweep(self) -> None:
        def sweep() -> bool:
            for path in self.paths:
                _empty(path)
            return True

        if not _apart(sweep):
            raise OSError("a program's files could not be removed")


def _apart(function: Callable[[], bool]) -> bool:
    """Call a function in a throwaway process. If it raises, or the process is stopped, the answer is no."""
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if function() else 1)
        finally:
            os._exit(1)
    return not os.waitpid(child, os.WUNTRACED)[1]


def _disk_bytes(tops: list[Path], pids: list[int]) -> int:
    """Total the files in these folders, and those that were deleted from them but are still open."""
    device, sizes, pending = tops[0].stat().st_dev, {}, list(map(str, tops))
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as listing:
            for entry in listing:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_dev == device:
                        sizes[status.st_ino] = status.st_blocks
                        pending += [entry.path] if stat.S_ISDIR(status.st_mode) else []
    for pid in pids:
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    status = link.stat()
                    if status.st_dev == device and not status.st_nlink:
                        sizes[status.st_ino] = status.st_blocks
    return sum(512 * blocks + BYTES_PER_INODE for blocks in sizes.values())


def _empty(top: Path) -> None:
    """Empty a folder without recursion.

    Nested folders are moved to the top, since a program can nest them deeper than any path or stack.
    """
    names = (top / f"{os.urandom(8).hex()}-{number}" for number in count())
    pending = [path for path in top.iterdir() if not os.path.ismount(path)]
    while pending:
        path = pending.pop()
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            continue
        path.chmod(0o700)
        for child in list(path.iterdir()):
            if stat.S_ISDIR(child.lstat().st_mode):
                child.chmod(0o700)
                pending.append(child.rename(next(names)))
            else:
                child.unlink()
        path.rmdir()
