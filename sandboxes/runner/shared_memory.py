"""A /dev/shm for one execution, with no mount: its files are memfds, which the broker holds by name."""

import errno
import os
import re

FILE = re.compile(r"/dev/shm/(?!\.\.?$)[^/]{1,255}")


def holds(path: str) -> bool:
    """Whether this is a file directly in /dev/shm, as those of shm_open and sem_open are."""
    return bool(FILE.fullmatch(path))


class SharedMemory:
    """Its methods act as the system calls of the same names."""

    def __init__(self) -> None:
        self._files: dict[str, int] = {}

    def open(self, path: str, flags: int) -> int:
        if flags & os.O_CREAT and (flags & os.O_EXCL or path not in self._files):
            self._check_free(path)
            self._files[path] = os.memfd_create("shm")
        return os.open(f"/proc/self/fd/{self._find(path)}", flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC))

    def link(self, old: str, new: str) -> None:
        self._check_free(new)
        self._files[new] = os.dup(self._find(old))

    def unlink(self, path: str) -> None:
        os.close(self._find(path))
        del self._files[path]

    def clear(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _find(self, path: str) -> int:
        if path not in self._files:
            raise OSError(errno.ENOENT, path)
        return self._files[path]

    def _check_free(self, path: str) -> None:
        if path in self._files:
            raise OSError(errno.EEXIST, path)
