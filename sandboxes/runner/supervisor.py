"""Isolation for the `landlock` backend: make the rules, start the runner, and broker its programs' calls.

The one argument is JSON: `readable`, `writable` and `hidden` (paths), `gpus`, `cores`, `threads`, `abi` (the
highest to use), and `command`, the arguments for this Python that start the runner.

It is a process apart, so that the paths that it reads are never in the memory from which programs fork.
"""

import json
import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from . import installation, landlock, privileges, processes, system
from .broker import Broker
from .libc import PR_SET_CHILD_SUBREAPER, prctl

# Under Landlock a forbidden file still seems to exist, and libraries that find these insist on reading them.
PUBLIC = (
    *("etc/fonts", "etc/group", "etc/hosts", "etc/localtime", "etc/mime.types", "etc/nsswitch.conf"),
    *("etc/os-release", "etc/passwd", "etc/python3*", "etc/timezone", "etc/*/mime.types"),
    *("etc/httpd/conf/mime.types", "etc/ssl/certs", "etc/ssl/openssl.cnf", "etc/pki/ca-trust/extracted"),
    *("usr/share/ca-certificates", "usr/share/fonts", "usr/share/locale", "sys/fs/cgroup", "sys/kernel/mm"),
    *("proc/cpuinfo", "proc/devices", "proc/driver", "proc/filesystems", "proc/loadavg", "proc/meminfo"),
    *("proc/modules", "proc/stat", "proc/sys/vm", "proc/uptime", "proc/version", "proc/vmstat"),
)
PUBLIC_IN_PREFIX = ("share/zoneinfo", "ssl/cacert.pem", "ssl/openssl.cnf")
MOST_DESCRIPTORS = 1 << 16


def rules(plan: dict[str, Any]) -> landlock.Ruleset:
    ruleset = landlock.Ruleset(plan["abi"])
    hidden = {*installation.withheld(), *(Path(path).resolve() for path in plan["hidden"])}
    installed = [*system.files(plan["gpus"]), *system.matching(*PUBLIC), *installation.readable()]
    installed += [Path(sys.base_prefix, name) for name in PUBLIC_IN_PREFIX]
    for path in {Path(os.path.realpath(path)) for path in installed}:
        ruleset.allow(path, landlock.READ, hidden)
    for paths, rights in (
        (system.devices(plan["gpus"]), landlock.USE_DEVICE),
        (plan["readable"], landlock.READ),
        (plan["writable"], landlock.WRITE),
    ):
        for path in paths:
            ruleset.allow(Path(path), rights)
    return ruleset


def start(command: list[str], ruleset: int, most_processes: int | None) -> tuple[int, socket.socket]:
    """Start the runner. Return its process id, and the channel that confinement.py describes."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        passed = {"channel": theirs.fileno(), "ruleset": ruleset, "processes": most_processes}
        for descriptor in (theirs.fileno(), ruleset):
            os.set_inheritable(descriptor, True)
        return os.posix_spawn(
            sys.executable, [sys.executable, *command, json.dumps(passed)], os.environ
        ), ours


def serve(channel: socket.socket, begin: Callable[[int], Broker]) -> None:
    """Broker one execution after another, until the runner ends."""
    begun = False
    while True:
        message, listeners, _, _ = socket.recv_fds(channel, 1, 1)
        if not message:
            return
        if listeners:
            with closing(begin(listeners[0])) as broker:
                _serve_until_message(broker, channel)
        else:
            channel.send(bytes([begun]))
        begun = bool(listeners)


def _serve_until_message(broker: Broker, channel: socket.socket) -> None:
    sources = select.poll()
    for source in (channel, broker.listener):
        sources.register(source, select.POLLIN)
    while channel.fileno() not in (ready := dict(sources.poll())):
        if ready[broker.listener] & select.POLLIN:
            broker.serve()
        elif ready[broker.listener] & select.POLLHUP:
            sources.unregister(broker.listener)


def main() -> int:
    plan = json.loads(sys.argv[1])
    writable = [Path(path).resolve() for path in plan["writable"]]
    # Should the machine run out of memory, the kernel takes programs before anything of the user's.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if plan["cores"]:
        os.sched_setaffinity(0, plan["cores"])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    ruleset = rules(plan)
    used = [*writable, *map(Path, plan["readable"]), Path(sys.executable), *installation.package_folders()]
    own_user = privileges.drop(used)
    # The kernel counts a user's processes, so its limit can back the runner's only for a user of our own.
    runner, channel = start(plan["command"], ruleset.descriptor, 2 * plan["threads"] if own_user else None)
    try:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, MOST_DESCRIPTORS), most))
        with suppress(ConnectionError):
            serve(channel, partial(Broker, writable=writable, listable=ruleset.split))
        return os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1]) & 0xFF
    finally:
        processes.end()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(os.EX_NOPERM)
