"""Share a machine's cores among this user's sandboxes, whichever runs they belong to."""

import fcntl
import itertools
import os
from typing import IO

from openmle_gym.system.paths import cache


def available() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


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
