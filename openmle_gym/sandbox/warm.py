"""The host's side of a warm sandbox, whose runner imports the libraries once and forks for each program.

Backends differ only in how they start the runner.
"""

import json
import selectors
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox.base import Environment, Execution, Limits
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.model_cards import card
from openmle_gym.sandbox.reply import RunnerReply
from openmle_gym.sandbox.scratch import Scratch

REQUEST = struct.Struct("!qdqqq?")
INTERRUPT, QUIT = (REQUEST.pack(serial, 0, 0, 0, 0, False) for serial in (0, -1))
BLOCK = 1 << 20
SECONDS_TO_START, SECONDS_TO_ANSWER = 300, 60


class Runner(Protocol):
    """A connection to a started runner: what a backend implements.

    Its methods raise `OSError` or `SandboxError` when the runner is gone.
    """

    def fileno(self) -> int:
        """Return a descriptor that is readable when `receive` has something."""

    def receive(self) -> bytes:
        """Return some of the runner's output, perhaps none. Once it has ended, raise `SandboxError`."""

    def send(self, data: bytes) -> None: ...

    def expect(self, inputs: Path, limits: Limits) -> None:
        """Prepare for an execution with these inputs and limits."""

    def stop(self) -> None: ...


class WarmSandbox:
    """A `Sandbox` on top of any `Runner`. It owns the runner and the scratch folder that it is given."""

    def __init__(self, runner: Runner, scratch: Scratch, layout: Layout, confined: bool) -> None:
        self._runner, self._scratch = runner, scratch
        self.scratch = scratch.inputs
        self._received = bytearray()
        self._serial = 0
        self._sending = threading.Lock()
        self._closed = False
        self._selector = selectors.PollSelector()
        self._selector.register(runner, selectors.EVENT_READ)
        with self._ending_on_failure():
            self.environment = Environment(
                **json.loads(self._line(SECONDS_TO_START)),
                cores=len(layout.cores),
                gpus=len(layout.gpus),
                weights=tuple(layout.models),
                confined=confined,
                model_cards=tuple(map(card, layout.models)),
            )

    def run(
        self,
        program: str,
        inputs: Path,
        limits: Limits,
        variables: Mapping[str, str] | None = None,
        output: Path | None = None,
    ) -> Execution:
        if self._closed:
            raise SandboxError("the sandbox is closed")
        most = limits.disk if output else limits.submission
        with self._ending_on_failure(), self._in_slot(program, inputs, limits, variables or {}):
            self._send(
                REQUEST.pack(self._serial, limits.seconds, limits.memory, most, limits.disk, bool(output))
            )
            reply = RunnerReply.model_validate_json(self._line(limits.seconds + SECONDS_TO_ANSWER))
            head, tail = self._take(reply.log[0]), self._take(reply.log[2])
            if output and reply.cause == "ok":
                self._save(reply.submission, output)
            submission = b"" if output else self._take(reply.submission)
        return reply.execution(head, tail, submission, limits)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._send(INTERRUPT)

    def close(self) -> None:
        self._stop()
        self._scratch.close()

    def _stop(self) -> None:
        with suppress(OSError):
            self._send(QUIT)
        with self._sending:
            closed, self._closed = self._closed, True
        if not closed:
            self._runner.stop()

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._stop()
            if isinstance(error, OSError):
                raise SandboxError(f"the sandbox failed: {error}") from error
            raise

    @contextmanager
    def _in_slot(
        self, program: str, inputs: Path, limits: Limits, variables: Mapping[str, str]
    ) -> Iterator[None]:
        """Put the program and its inputs where the runner sees them, for the length of the block."""
        # No name is used twice, since a file system shared with a virtual machine remembers names.
        self._serial += 1
        place = self._scratch.slot / str(self._serial)
        texts = {place.with_suffix(".py"): program, place.with_suffix(".json"): json.dumps(dict(variables))}
        self._runner.expect(inputs, limits)
        for path, text in texts.items():
            path.write_bytes(text.encode(errors="replace"))
            path.chmod(0o644)
        inputs.rename(place)
        try:
            yield
        finally:
            place.rename(inputs)
            for path in texts:
                path.unlink()

    def _send(self, request: bytes) -> None:
        with self._sending:
            if self._closed:
                raise BrokenPipeError("it was closed")
            self._runner.send(request)

    def _wait(self, seconds: float) -> None:
        # Counted in short waits, so that a pause of the whole machine costs only one of them.
        while not self._selector.select(1):
            seconds -= 1
            if seconds < 0:
                raise SandboxError("the sandbox stopped answering")
        self._received += self._runner.receive()

    def _line(self, seconds: float) -> bytes:
        while b"\n" not in self._received:
            self._wait(seconds)
        return self._take(self._received.index(b"\n") + 1)

    def _save(self, size: int, path: Path) -> None:
        with path.open("wb") as file:
            for start in range(0, size, BLOCK):
                file.write(self._take(min(BLOCK, size - start)))
        path.chmod(0o644)

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            self._wait(SECONDS_TO_ANSWER)
        data = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return data
