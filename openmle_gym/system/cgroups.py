"""The limits that Linux control groups, v1 or v2, put on this process.

A group is bound by all those above it. A Slurm job or a systemd unit has its limit on one of those, while
Ray looks only at the top of the tree, which is right only in a container.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SELF = Path("/proc/self")
CACHED = ("active_file", "inactive_file")


def cpu_quota(process: Path = SELF) -> float:
    """Give the CPU time that the process's groups may use, in cores. It is infinite if they have no quota."""
    quota = math.inf
    for group in _groups("cpu", process):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdigit():  # No quota is "max" in v2, and -1 in v1.
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def free_memory(process: Path = SELF) -> float:
    """Give the bytes that the process can add before one of its groups is full. Cached files do not count."""
    free = math.inf
    for group in _groups("memory", process):
        words = _words(group, "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=True))
        # In v1, the hierarchical limit includes those of groups that a container cannot see.
        limits = [*_words(group, "memory.max", "memory.high"), stat.get("hierarchical_memory_limit", "")]
        used = sum(map(int, _words(group, "memory.current", "memory.usage_in_bytes")))
        used -= sum(int(stat.get(f"total_{key}", stat.get(key, 0))) for key in CACHED)
        free = min([free, *(int(limit) - used for limit in limits if limit.isdigit())])
    return max(free, 0)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """Yield the folders of the process's group and of those above it, as far as they are mounted."""
    try:
        memberships, mounts = ((process / name).read_text().splitlines() for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    rows = (line.split(":", 2) for line in memberships)  # The one for v2 names no controller.
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    for line in mounts:
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            with suppress(KeyError, ValueError):  # The mount may show another part of the tree.
                own = Path(paths["" if kind == "cgroup2" else controller]).relative_to(root)
                yield from (point / group for group in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    """Read those of these files that the group has."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return words
