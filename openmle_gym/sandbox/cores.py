"""Share a machine's cores among this user's sandboxes, whichever runs they belong to."""

import fcntl
import itertools
import os
from typing import IO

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


def claim(count: int) -> dict[int, IO[str]]:
    """Claim the least used cores. Each claim lasts while its lock file stays open."""
    cores, folder = available(), cache("cores")
    claims: dict[int, IO[str]] = {}
    for level, core in ((level, core) for level in itertools.count() for core in cores):
        if len(claims) == min(count, len(cores)):
            break
        if core not in claims:
            file = (folder / f"{os.uname().nodename}-{core}-{level}").open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                claims[core] = file
            except BlockingIOError:
                file.close()
    return claims
