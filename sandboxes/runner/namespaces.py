"""Isolation for the `local` backend: enter new namespaces, build a read-only root, and run a command.

The one argument is JSON: `root` (an empty folder), `mounts` (inside: outside), `writable` (inside: outside,
or null for memory), `hidden`, `gpus`, and `command`, the arguments for this Python, which starts in `folder`
as process 1 with no capabilities.
"""

import fcntl
import json
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

from . import installation, system
from .libc import PR_SET_PDEATHSIG, call, prctl

# Mount, host name, IPC, user, PID and network.
NAMESPACES = 0x20000 | 0x4000000 | 0x8000000 | 0x10000000 | 0x20000000 | 0x40000000
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, REMOUNT = 1, 2, 4, 8, 32
BIND, RECURSIVE, PRIVATE, DETACH = 1 << 12, 1 << 14, 1 << 18, 2
PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 1
USER = 1000

FILES = {
    "etc/passwd": f"sandbox:x:{USER}:{USER}::/tmp:/bin/sh\n",
    "etc/group": f"sandbox:x:{USER}:\n",
    "etc/hosts": "127.0.0.1 localhost sandbox\n",
}
LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


class Root:
    """Builds the sandbox's root file system. Its methods take paths as they will be seen inside."""

    def __init__(self, folder: Path, writable: dict[str, str | None]) -> None:
        self.folder = folder
        self.writable = list(writable)
        self.shown: list[Path] = []
        self.empty(Path("/"))
        for inside, outside in writable.items():
            if outside:
                self.bind(Path(outside), Path(inside))
            else:
                self.empty(Path(inside))

    def at(self, path: Path | str) -> Path:
        return self.folder / Path(path).relative_to("/")

    def empty(self, path: Path) -> None:
        self.at(path).mkdir(parents=True, exist_ok=True)
        call("mount", "tmpfs", str(self.at(path)), "tmpfs", NO_SUID | NO_DEV, "mode=755,size=100%")

    def make_way(self, path: Path) -> None:
        for parent in reversed(path.parents):
            if not self.at(parent).exists():
                # An installation under /tmp needs folders there that programs cannot alter.
                if str(parent.parent) in self.writable:
                    self.empty(parent)
                else:
                    self.at(parent).mkdir()

    def bind(self, source: Path, path: Path) -> None:
        self.make_way(path)
        if source.is_dir():
            self.at(path).mkdir(exist_ok=True)
        elif not self.at(path).exists():
            self.at(path).touch()
        call("mount", str(source), str(self.at(path)), None, BIND | RECURSIVE, None)

    def shows(self, path: Path) -> bool:
        return any(path.is_relative_to(shown) for shown in self.shown)

    def show(self, paths: list[Path]) -> None:
        """Bind-mount the host's paths, each at its real place only, so that hiding a part once is enough."""
        present = [path for path in paths if os.access(path, os.F_OK)]
        for real in sorted({path.resolve() for path in present}):
            if not self.shows(real):
                self.bind(real, real)
                self.shown.append(real)
        for path in present:
            self.copy_links(path)

    def copy_links(self, path: Path) -> None:
        for step in (path, *path.parents):
            if step.is_symlink():
                link, target = step.parent.resolve() / step.name, step.readlink()
                if not os.path.lexists(self.at(link)):
                    self.make_way(link)
                    self.at(link).symlink_to(target)
                self.copy_links(link.parent / target)

    def hide(self, path: Path) -> None:
        if self.at(path).is_dir():
            self.empty(path)
        elif self.at(path).exists():
            self.bind(Path(os.devnull), path)

    def open_processes(self) -> None:
        """Let programs write their own files in /proc, without which CUDA does not start.

        The kernel's files and the runner's stay read-only.
        """
        self.writable = [*self.writable, "/proc"]
        for entry in self.at("/proc").iterdir():
            if not entry.is_symlink():
                self.bind(entry, Path("/proc", entry.name))

    def enter(self) -> None:
        """Pivot into the new root, and remount everything read-only but the writable folders."""
        os.chdir(self.folder)
        call("syscall", PIVOT_ROOT[os.uname().machine], ".", ".")
        call("umount2", ".", DETACH)
        os.chdir("/")
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            point = os.fsdecode(line.split()[4].decode("unicode_escape").encode("latin-1"))
            # A mount that another covers, or that lies in a closed folder, is out of reach already.
            if point not in self.writable and os.access(point, os.F_OK):
                locked = os.statvfs(point).f_flag & (NO_DEV | NO_EXEC)
                call("mount", None, point, None, REMOUNT | BIND | READ_ONLY | NO_SUID | locked, None)


def unshare() -> None:
    """Return as process 1 of the new namespaces. The original process waits outside for it."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", NAMESPACES)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{USER} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{USER} {group} 1")
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) & 0xFF)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    call("mount", None, "/", None, RECURSIVE | PRIVATE, None)


def start_loopback() -> None:
    socket.sethostname("sandbox")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
    # Closed connections would be listed for the next program to read. Older kernels hide this setting.
    with suppress(OSError):
        Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")


def main() -> None:
    plan = json.loads(sys.argv[1])
    # Should the machine run out of memory, the kernel takes programs before anything of the user's.
    Path("/proc/self/oom_score_adj").write_text("1000")
    unshare()
    start_loopback()

    root = Root(Path(plan["root"]), plan["writable"])
    root.show([*system.files(plan["gpus"]), *system.devices(plan["gpus"]), *installation.readable()])
    for path in (*installation.withheld(), *(Path(path).resolve() for path in plan["hidden"])):
        if root.shows(path) and path not in root.shown:
            root.hide(path)
    for inside, outside in plan["mounts"].items():
        root.bind(Path(outside), Path(inside))
    root.at("/etc").mkdir(exist_ok=True)
    for name, text in FILES.items():
        (root.folder / name).write_text(text)
    for name, descriptor in LINKS.items():
        root.at(f"/dev/{name}").symlink_to(f"/proc/self/fd{descriptor}")
    root.at("/proc").mkdir()
    call("mount", "proc", str(root.at("/proc")), "proc", NO_SUID | NO_DEV | NO_EXEC, None)
    if plan["gpus"]:
        root.open_processes()
    root.hide(Path("/proc/keys"))
    root.enter()

    # Starting afresh drops the capabilities, and every mapping of a file through the old, writable mounts.
    os.chdir(plan["folder"])
    os.execv(sys.executable, [sys.executable, *plan["command"]])


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        print(f"namespaces could not be set up: {error}", file=sys.stderr)
        sys.exit(os.EX_NOPERM)
