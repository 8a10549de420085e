"""Find, measure and end all of a program's processes."""

import mmap
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

LINUX = sys.platform == "linux"
PAGE = os.sysconf("SC_PAGE_SIZE")
LISTS_CHILDREN = Path("/proc/thread-self/children").exists()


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


def _parent(pid: int) -> int:
    """The same line has the process's name, which is a program's data and so stays off the heap."""
    with mmap.mmap(-1, PAGE) as line, Path(f"/proc/{pid}/stat").open("rb", buffering=0) as file:
        size = file.readinto(line)
        return int(line[line.rfind(b")", 0) : size].split()[2])


def _parents() -> dict[int, int]:
    if not LINUX:
        return _ps("ppid")
    parents = {}
    for pid in _everyone():
        with suppress(OSError):
            parents[pid] = _parent(pid)
    return parents


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                found += map(int, (thread / "children").read_bytes().split())
    return found


def descendants() -> list[int]:
    if confined():
        return [pid for pid in _everyone() if pid != 1]
    found = [os.getpid()]
    if LISTS_CHILDREN:  # A shared machine may have thousands of other processes.
        for pid in found:
            found += _children(pid)
        return found[1:]
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        children.setdefault(parent, []).append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def descends(pid: int) -> bool:
    """Whether a process or thread descends from this process."""
    for _ in range(3):  # An ancestor may end while it is looked at.
        with suppress(OSError):
            ancestor = _parent(pid)
            while ancestor not in (0, os.getpid()):
                ancestor = _parent(ancestor)
            return ancestor != 0
    return False


def groups(pids: list[int]) -> set[int]:
    """Return the groups of these processes, less this process's own."""
    found = set()
    for pid in pids:
        with suppress(ProcessLookupError):
            found.add(os.getpgid(pid))
    return found - {os.getpgrp()}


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


def kill_group(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def end() -> None:
    """Kill every descendant, and return once none is left."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                # Forking cannot outrun a signal to -1 or to a group. Outside a namespace, -1 is everyone.
                pids = [-1] if confined() else descendants()
                for group in () if confined() else groups(pids):
                    kill_group(group)
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                if pids:
                    os.wait()
