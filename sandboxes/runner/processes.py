"""Find, measure and end all of a program's processes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

LINUX = sys.platform == "linux"
PAGE = os.sysconf("SC_PAGE_SIZE")


def confined() -> bool:
    """Whether this is process 1: then all other processes are the program's, and none can signal this one."""
    return os.getpid() == 1


def numbers(path: str) -> dict[str, int]:
    """A file of /proc whose lines are a name, a number and perhaps `kB`. Sizes come back as bytes."""
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    return {r[0].rstrip(":"): int(r[1]) * (1024 if r[-1] == "kB" else 1) for r in rows if r[1].isdigit()}


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, anywhere on the machine."""
    return int(Path("/proc/vmstat").read_bytes().partition(b"oom_kill ")[2][:20].split()[0]) if LINUX else 0


def _ps(column: str) -> dict[int, int]:
    words = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", f"{column}="]).split()
    return dict(zip(map(int, words[::2]), map(int, words[1::2]), strict=True))


def _everyone() -> list[int]:
    return [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()]


def _parents() -> dict[int, int]:
    if not LINUX:
        return _ps("ppid")
    parents = {}
    for pid in _everyone():
        with suppress(OSError):
            parents[pid] = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return parents


def descendants() -> list[int]:
    if confined():
        return [pid for pid in _everyone() if pid != 1]
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def threads(pids: list[int]) -> int:
    count = 0
    for pid in pids:
        try:
            count += Path(f"/proc/{pid}/task").stat().st_nlink - 2
        except OSError:
            count += 1
    return count


def _resident(pid: int) -> int:
    """Return a process's resident bytes. If its first thread has ended, only the others show them."""
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            if pages := int((thread / "statm").read_bytes().split()[1]):
                return pages * PAGE
    return 0


def exceeds(pids: list[int], files: int, limit: int) -> bool:
    """Whether these processes, with `files` bytes of files in memory, use more than `limit`."""
    if not LINUX:
        sizes = _ps("rss")
        return sum(sizes.get(pid, 0) for pid in pids) * 1024 > limit
    if sum(map(_resident, pids)) + files <= limit:
        return False
    # That counted libraries, and pages shared since a fork once for each process. The true count is slower.
    private = shared = 0
    for pid in pids:
        try:
            usage = numbers(f"/proc/{pid}/smaps_rollup")
            private += usage["Pss_Anon"] + usage["SwapPss"]
            shared += usage["Pss_Shmem"]
        except (OSError, KeyError):
            private += _resident(pid)
    # A file that is mapped shows in both counts.
    return private + max(shared, files) > limit


def end(leader: int) -> None:
    """Kill every process that the program started, and return once none is left."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                # Signalling -1 cannot be outrun by forking, but outside a namespace it would reach everyone.
                for pid in [-1] if confined() else descendants():
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                os.wait()
