"""Share a machine's cores among this user's sandboxes, whichever runs they belong to."""

import fcntl
import itertools
import os
import zlib
from contextlib import ExitStack
from pathlib import Path

from openmle_gym.system import cgroups
from openmle_gym.system.paths import cache

ANY = -1
"""In place of a core's number: whichever core the kernel chooses."""


def available() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def allotted() -> list[int]:
    """List the cores that this process can keep busy.

    A CPU quota gives time on cores that others share. Their load cannot be foreseen, so none is named.
    """
    cores, quota = available(), cgroups.cpu_quota()
    return cores if quota >= len(cores) else [ANY] * max(1, int(quota))


def claim(stack: ExitStack, count: int) -> list[int]:
    """Claim the least used cores until the stack closes."""
    cores, host = allotted(), os.uname().nodename
    if ANY in cores:
        return cores[:count]
    # Containers on one machine cannot see each other's claims, so each begins at a core of its own.
    first = zlib.crc32(host.encode()) % len(cores)
    cores = cores[first:] + cores[:first]
    claimed: list[int] = []
    for level, core in ((level, core) for level in itertools.count() for core in cores):
        if len(claimed) == min(count, len(cores)):
            break
        if core not in claimed and lock(stack, cache("cores") / f"{host}-{core}-{level}"):
            claimed.append(core)
    return sorted(claimed)


def lock(stack: ExitStack, path: Path) -> bool:
    """Lock a file until the stack closes or the process dies. Return False if another holds it."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return False
    stack.enter_context(file)
    return True
