"""The folders that a program can write. In a confined sandbox each is a file system in memory."""

import os
import stat
from contextlib import suppress
from itertools import count
from pathlib import Path

from .processes import confined

SCRIPT, INPUT, SUBMISSION = "program.py", "input", "submission.csv"
BYTES_PER_INODE = 1024


class Folders:
    """The writable folders, which are emptied between programs. The first is the working folder."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = [Path(path) for path in paths]
        self.work = self.paths[0]
        self._sweep()  # A file that a library made on import could carry data between programs.
        self._size_when_empty = self.size()
        self.restore()

    def size(self) -> int:
        """The memory that they take, files that are deleted but still open included."""
        usages = map(os.statvfs, self.paths if confined() else ())
        return sum(
            (u.f_blocks - u.f_bfree) * u.f_frsize + (u.f_files - u.f_ffree) * BYTES_PER_INODE for u in usages
        )

    def restore(self) -> None:
        """Undo what a program did to the folders themselves. In a container it does not own them."""
        for path in self.paths:
            with suppress(PermissionError):
                path.mkdir(exist_ok=True)
                path.chmod(0o700)
                os.utime(path, (0, 0))

    def clear(self) -> None:
        for name in (SCRIPT, INPUT, SUBMISSION):
            with suppress(OSError):
                (self.work / name).unlink()
        if self.size() > self._size_when_empty or (not confined() and any(map(os.listdir, self.paths))):
            self._sweep()
        self.restore()

    def _sweep(self) -> None:
        """Empty the folders in a throwaway process, since file names are a program's data too."""
        if (cleaner := os.fork()) == 0:
            try:
                for path in self.paths:
                    _empty(path)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(cleaner, 0)[1]:
            raise OSError("a program's files could not be removed")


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
