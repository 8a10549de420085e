"""The `local` and `none` backends: the runner as a process, inside Linux namespaces or unconfined."""

import json
import os
import site
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox import weights
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.layout import IN_MEMORY, ON_DISK, Layout
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.sandbox.survey import COMMAND, Survey
from openmle_gym.system.paths import cache

NAMESPACES = "allow user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)"


class Process:
    """A `Runner` in a subprocess. It uses a socket, which unlike a pipe cannot be reopened through /proc."""

    def __init__(self, python: Path, arguments: Sequence[str], scratch: Scratch, layout: Layout) -> None:
        variables = layout.variables() | {
            "PATH": f"{python.parent}:/usr/local/bin:/usr/bin:/bin",
            "PYTHONUSERBASE": site.getuserbase(),
        }
        if "LD_LIBRARY_PATH" in os.environ:
            variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._errors = scratch.folder / "errors"
        self._socket, theirs = socket.socketpair()
        with theirs, self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                [python, *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors,
                cwd=scratch.shared,
                env=variables,
                start_new_session=True,
            )

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> bytes:
        with suppress(ConnectionResetError):
            if data := self._socket.recv(1 << 16):
                return data
        lines = self._errors.read_text(errors="replace").strip().splitlines()
        self.stop()
        hint = NAMESPACES if self._process.returncode == os.EX_NOPERM else ""
        raise SandboxError(f"the sandbox ended: {lines[-1] if lines else 'it was killed'}", hint)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def expect(self, inputs: Path, limits: Limits) -> None:
        """The runner enforces the limits, and reads the input as the user who owns it."""

    def stop(self) -> None:
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.kill()
        self._process.wait()


def interpreter(settings: SandboxSettings) -> Path:
    return settings.python or Path(sys.executable)


def start_confined(
    settings: SandboxSettings, scratch: Scratch, layout: Layout, command: Sequence[str] = ()
) -> Process:
    """Start the runner, or else `command`, inside new namespaces."""
    plan = {
        "root": str(scratch.make("root")),
        "mounts": {layout.shared: str(scratch.shared)} | weights.mounts(layout),
        "writable": dict(zip(ON_DISK, map(str, scratch.writable), strict=True)) | {IN_MEMORY: None},
        "hidden": [str(path.absolute()) for path in (*settings.hidden, cache("scratch").parent)],
        "gpus": bool(layout.gpus),
        "folder": layout.shared,
        "command": command or layout.arguments(),
    }
    return Process(interpreter(settings), ["-m", "runner.namespaces", json.dumps(plan)], scratch, layout)


def start_bare(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Process:
    layout = replace(
        layout,
        confined=False,
        weights=str(cache("weights")),
        writable=list(map(str, scratch.writable)),
    )
    return Process(interpreter(settings), layout.arguments(), scratch, layout)


def survey(settings: SandboxSettings) -> Survey:
    """List the libraries. For `local` this runs in a sandbox, so `SandboxError` says why none can start."""
    if settings.backend == "local" and sys.platform != "linux":
        raise SandboxError("it needs Linux", "use the docker sandbox")
    with closing(Scratch()) as scratch:
        layout = Layout((0,), (), ())
        if settings.backend == "local":
            process = start_confined(settings, scratch, layout, COMMAND)
        else:
            process = Process(interpreter(settings), COMMAND, scratch, layout)
        try:
            printed = b""
            while not printed.endswith(b"\n"):
                printed += process.receive()
        finally:
            process.stop()
    return Survey.model_validate_json(printed)
