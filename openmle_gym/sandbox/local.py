"""The `local` and `none` backends: the runner as a process, inside Linux namespaces or unconfined."""

import json
import os
import site
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox import weights
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.layout import IN_MEMORY, ON_DISK, Layout
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.system.paths import cache

NAMESPACES = "allow user namespaces (Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)"


class Process:
    """A `Runner` in a subprocess. It uses a socket, which unlike a pipe cannot be reopened through /proc.

    `hint` is the cure to offer if the process finds that it cannot confine programs.
    """

    def __init__(
        self,
        settings: SandboxSettings,
        arguments: Sequence[str],
        scratch: Scratch,
        layout: Layout,
        hint: str = "",
    ) -> None:
        python = settings.python or Path(sys.executable)
        self._hint = hint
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
        cause = lines[-1] if lines else "it was killed"
        if self._process.returncode == os.EX_NOPERM:
            raise SandboxError(cause, self._hint)
        raise SandboxError(f"the sandbox ended: {cause}")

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


def hidden(settings: SandboxSettings) -> list[str]:
    """List the paths that stay out of reach even inside the Python installation."""
    return [str(path.absolute()) for path in (*settings.hidden, cache("scratch").parent)]


def in_place(layout: Layout, scratch: Scratch) -> Layout:
    """Return the layout of a runner that has no mounts of its own, and so finds folders where they are."""
    return replace(
        layout,
        confined=False,
        shared=str(scratch.shared),
        weights=str(cache("weights")),
        writable=[str(scratch.writable[0]), str(scratch.temporary())],
    )


def start_confined(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Process:
    """Start the runner inside new namespaces."""
    plan = {
        "root": str(scratch.make("root")),
        "mounts": {layout.shared: str(scratch.shared)} | weights.mounts(layout),
        "writable": dict(zip(ON_DISK, map(str, scratch.writable), strict=True)) | {IN_MEMORY: None},
        "hidden": hidden(settings),
        "gpus": bool(layout.gpus),
        "folder": layout.shared,
        "command": layout.arguments(),
    }
    return Process(settings, ["-m", "runner.namespaces", json.dumps(plan)], scratch, layout, NAMESPACES)


def start_bare(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Process:
    layout = in_place(layout, scratch)
    return Process(settings, layout.arguments(), scratch, layout)
