"""Answers the system calls on which Landlock is silent or too coarse. seccomp.py lists them.

A program can change its memory after the broker has read it. So a call that names a path goes on to the
kernel only if Landlock will judge it there. Any other is refused, or made here on a file that is held open.
"""

import errno
import os
import re
import socket
import struct
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import libc, processes, shared_memory
from .notification import Notification, hasten, integer
from .seccomp import SOCKET_TYPES

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
LONGEST_ADDRESS, TWO_TIMES = 110, 32
MOST_WAITING = 256
EVERYONE = -1
PROCESS_FILE = re.compile(r"/proc/(self|thread-self|[0-9]+)((?:/task/[0-9]+)?(?:/[a-z_]+)?)/?")
LINKS = ("/cwd", "/exe", "/root")


class Broker:
    """Serves one execution. Programs own what is in `writable`, and may also list the folders `listable`.

    Each handler takes a call's arguments. It returns the result, or None to let the kernel make the call.
    """

    def __init__(self, listener: int, writable: Collection[Path], listable: Collection[Path]) -> None:
        self.listener = listener
        self._writable = tuple(f"{folder}/" for folder in writable)
        self._listable = {"/proc", *map(str, listable)}
        self._memory = shared_memory.SharedMemory()
        hasten(listener)
        self._handlers: dict[str, Callable[..., int | None]] = {
            "open": lambda call, path, flags, *_: self._open(call, path, flags),
            "openat": lambda call, _at, path, flags, *_: self._open(call, path, flags),
            "unlink": lambda call, path, *_: self._unlink(call, path),
            "unlinkat": lambda call, _at, path, *_: self._unlink(call, path),
            "link": lambda call, old, new, *_: self._move(call, "linkat", AT_FDCWD, old, AT_FDCWD, new),
            "linkat": lambda call, *given: self._move(call, "linkat", *given[:5]),
            "rename": lambda call, old, new, *_: self._move(call, "renameat", AT_FDCWD, old, AT_FDCWD, new),
            "renameat": lambda call, *given: self._move(call, "renameat", *given[:4]),
            "renameat2": lambda call, *given: self._move(call, "renameat", *given[:5]),
            "chmod": lambda call, path, mode, *_: self._chmod(call, AT_FDCWD, path, mode),
            "fchmod": lambda call, file, mode, *_: self._chmod(call, file, 0, mode),
            "fchmodat": self._chmod,
            "utimensat": self._utime,
            "truncate": self._truncate,
            "connect": self._connect,
            **dict.fromkeys(("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"), _signal),
            # These fail once the broker is closed, so that no process can flee from its group being killed.
            **dict.fromkeys(("setsid", "setpgid"), lambda *_: None),
        }

    def serve(self) -> None:
        """Answer the call that is waiting."""
        with suppress(FileNotFoundError):
            call = Notification(self.listener)
            if call.name != "connect":
                self._answer(call)
            elif threading.active_count() > MOST_WAITING:
                call.answer(None, errno.EAGAIN)
            else:  # It waits while the other side's queue is full.
                threading.Thread(target=self._answer, args=[call], daemon=True).start()

    def close(self) -> None:
        os.close(self.listener)
        self._memory.clear()

    def _answer(self, call: Notification) -> None:
        try:
            call.answer(self._handlers[call.name](call, *call.arguments))
        except OSError as error:
            call.answer(None, error.errno or errno.EPERM)
        except (ValueError, OverflowError):
            call.answer(None, errno.EINVAL)

    def _open(self, call: Notification, address: int, flags: int) -> int | None:
        """Open what no rule can describe: the program's own part of /dev/shm and /proc, and split folders."""
        path = call.path(address)
        if shared_memory.holds(path):
            return call.give(self._memory.open(path, flags), flags)
        if flags & os.O_PATH:
            return None
        if (found := PROCESS_FILE.fullmatch(path)) and not found[2].endswith(LINKS):
            return call.give(_open_in_proc(call.thread, found[1], found[2], flags), flags)
        if flags & os.O_DIRECTORY and path.startswith("/"):
            folder = os.path.realpath(path)
            if folder in self._listable:
                return call.give(os.open(folder, os.O_RDONLY | os.O_DIRECTORY), flags)
        return None

    def _unlink(self, call: Notification, address: int) -> int | None:
        if not shared_memory.holds(path := call.path(address)):
            return None
        self._memory.unlink(path)
        return 0

    def _move(
        self, call: Notification, function: str, old_at: int, old: int, new_at: int, new: int, flags: int = 0
    ) -> int | None:
        """Link or rename between two of the program's folders, which the first ABI never allows."""
        source, target = call.path(old), call.path(new)
        if function == "linkat" and shared_memory.holds(source) and shared_memory.holds(target):
            self._memory.link(source, target)
            return 0
        (old_folder, old_name), (new_folder, new_name) = (
            os.path.split(p.rstrip("/")) for p in (source, target)
        )
        if integer(flags) or (integer(old_at), old_folder) == (integer(new_at), new_folder):
            return None
        with (
            suppress(PermissionError),
            self._own(call, old_at, old_folder, top=True) as first,
            self._own(call, new_at, new_folder, top=True) as second,
        ):
            return libc.call(function, AT_FDCWD, f"{first}/{old_name}", AT_FDCWD, f"{second}/{new_name}", 0)
        return None

    def _chmod(self, call: Notification, at: int, address: int, mode: int, *_: int) -> int:
        with self._own(call, at, call.path(address) if address else "", top=True) as file:
            return 0 if self._is_top(file) else libc.call("chmod", file, mode & 0o777)

    def _utime(self, call: Notification, at: int, address: int, times: int, flags: int, *_: int) -> int:
        moments = call.read(times, TWO_TIMES).ljust(TWO_TIMES, b"\0") if times else None
        path = call.path(address) if address else ""
        with self._own(call, at, path, follow=not (path and flags & AT_SYMLINK_NOFOLLOW), top=True) as file:
            return 0 if self._is_top(file) else libc.call("utimensat", AT_FDCWD, file, moments, 0)

    def _is_top(self, file: str) -> bool:
        """A writable folder keeps its mode and times, yet `shutil.copytree` into it must not fail."""
        return f"{Path(file).readlink()}/" in self._writable

    def _truncate(self, call: Notification, address: int, length: int, *_: int) -> int:
        with self._own(call, AT_FDCWD, call.path(address)) as file:
            os.truncate(file, length)
        return 0

    def _connect(self, call: Notification, number: int, address: int, size: int, *_: int) -> int:
        """Connect to a socket in the program's folders, and put the connection in place of the caller's."""
        number = integer(number)
        given = call.read(address, min(integer(size), LONGEST_ADDRESS))
        path = os.fsdecode(given[2:].partition(b"\0")[0])
        if given[:2] != struct.pack("H", socket.AF_UNIX) or not path:
            raise PermissionError
        flags = int(Path(f"/proc/{call.thread}/fdinfo/{number}").read_text().split()[3], 8)
        with self._own(call, AT_FDCWD, path) as file:
            for kind in SOCKET_TYPES:
                with socket.socket(socket.AF_UNIX, kind | flags & os.O_NONBLOCK) as connection:
                    if not (error := connection.connect_ex(file)):
                        call.give(connection.detach(), flags, number)
                        return 0
                if error != errno.EPROTOTYPE:
                    break
        raise OSError(error, path)

    @contextmanager
    def _own(
        self, call: Notification, at: int, path: str, *, follow: bool = True, top: bool = False
    ) -> Iterator[str]:
        """Find a file as the caller would, and give a name for it that no rename or link can redirect.

        It must be inside a writable folder. With `top`, it may be that folder.
        """
        caller = f"/proc/{call.thread}/"
        start = caller + ("cwd" if integer(at) == AT_FDCWD else f"fd/{integer(at)}")
        path = re.sub("^/proc/self/", caller, path)
        descriptor = os.open(Path(start, path), os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            held = f"/proc/self/fd/{descriptor}"
            if not f"{Path(held).readlink()}{'/' if top else ''}".startswith(self._writable):
                raise PermissionError
            yield held
        finally:
            os.close(descriptor)


def _open_in_proc(thread: int, who: str, name: str, flags: int) -> int:
    """Open a file of one of the program's processes. Any other process seems not to exist."""
    access = flags & os.O_ACCMODE
    if access != os.O_RDONLY and not name.endswith(
        "/comm"
    ):  # CUDA does not start unless it can name threads.
        raise OSError(errno.EACCES, name)
    if who == "self":
        who = Path(f"/proc/{thread}/status").read_bytes().partition(b"\nTgid:")[2].split()[0].decode()
    pid = thread if who == "thread-self" else int(who)
    with suppress(PermissionError):
        descriptor = os.open(f"/proc/{pid}{name}", access | os.O_NOFOLLOW)
        if _is_programs(pid):  # Asked after opening, since a number can pass to another process.
            return descriptor
        os.close(descriptor)
    raise OSError(errno.ENOENT, name)


def _signal(call: Notification, target: int, *_: int) -> None:
    """Let a signal through only to the program's own processes or groups. 0 is the caller's group."""
    target = integer(target)
    if target > 0 and not _is_programs(target):
        raise OSError(errno.ESRCH, call.name)
    if target == EVERYONE or (target < 0 and -target not in processes.groups(processes.descendants())):
        raise OSError(errno.ESRCH, call.name)


def _is_programs(pid: int) -> bool:
    """Whether a process descends from this one, and is not the runner or one of its helpers."""
    try:
        return os.getsid(pid) != os.getsid(0) and processes.descends(pid)
    except ProcessLookupError:
        return False
