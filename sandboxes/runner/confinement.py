"""The runner's side of the `landlock` backend: each program confines itself, and is handed to the broker."""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from . import landlock, seccomp
from .folders import BYTES_PER_INODE
from .libc import PR_SET_DUMPABLE, PR_SET_PDEATHSIG, prctl

CANNOT_BROKER = "a program's memory cannot be read, as when kernel.yama.ptrace_scope is above 1"


class Confinement:
    """Made from what supervisor.py passes on: two descriptors, and a limit on processes if one can be set.

    On `channel`, a message with a seccomp listener begins an execution, and one without ends it. The answer
    to that says whether one had begun.
    """

    def __init__(self, channel: int, ruleset: int, processes: int | None) -> None:
        self._channel, self._ruleset, self._processes = socket.socket(fileno=channel), ruleset, processes
        for descriptor in (channel, ruleset):
            os.set_inheritable(descriptor, False)
        self._supervisor = os.getppid()
        sample = os.memfd_create("sample")
        self._memory_device = os.fstat(sample).st_dev
        os.close(sample)

    def enter(self) -> None:
        """Confine this process, a fork of the runner that has a session of its own."""
        prctl(PR_SET_DUMPABLE, 1)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._processes:
            with suppress(ValueError):  # The limit is lower already.
                resource.setrlimit(resource.RLIMIT_NPROC, (self._processes, self._processes))
        landlock.restrict(self._ruleset)
        listener = seccomp.notify()
        socket.send_fds(self._channel, [b"."], [listener])
        os.close(listener)
        os.close(self._ruleset)
        self._channel.close()

    def release(self) -> bool:
        """End the execution at the broker, and return whether it had begun. Exit if the broker has died."""
        with suppress(ConnectionError):
            self._channel.send(b".")
            if answer := self._channel.recv(1):
                return answer == b"\1"
        sys.exit("its supervisor was killed")

    def prove(self) -> None:
        """Confine a throwaway process, and exit with the cause unless Landlock and the broker both work."""
        if not (child := os.fork()):
            obstacle = "a program could not be confined"
            try:
                os.setsid()
                self.enter()
                obstacle = _obstacle()
            except OSError as error:
                obstacle = f"{obstacle}: {error}"
            finally:
                print(obstacle, end="", file=sys.stderr, flush=True)
                os._exit(bool(obstacle))
        if os.waitpid(child, 0)[1]:
            sys.exit(os.EX_NOPERM)
        self.release()

    def shared_memory(self, pids: list[int]) -> int:
        """Total the files of /dev/shm: those with a name, which the broker holds, and those still open."""
        sizes = {}
        for pid in (self._supervisor, *pids):
            with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
                for link in links:
                    with suppress(OSError):
                        if (status := link.stat()).st_dev == self._memory_device:
                            sizes[status.st_ino] = 512 * status.st_blocks + BYTES_PER_INODE
        return sum(sizes.values())


def _obstacle() -> str:
    try:
        Path("/proc/self/status").read_bytes()
    except OSError:
        return CANNOT_BROKER
    with suppress(PermissionError):
        os.close(os.open("..", os.O_RDONLY))
        return "Landlock does not protect the file system of the cache folder"
    return ""
