"""The sandbox in which a run's members predict.

It takes longer to start than all else in a small prediction, so it starts while the caller still imports the
table libraries. This module must not import them.
"""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from pydantic import ConfigDict

from openmle.inference.local_worker import local_sandbox
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Settings
from openmle_gym.record import Record
from openmle_gym.sandbox.base import Sandbox
from openmle_gym.system import config
from openmle_gym.system.logs import logger, reporting

READING = ("decimal", "dates", "sheet")


class _Hidden(Record):
    """The part of a run's `Inputs` that a sandbox needs."""

    model_config = ConfigDict(extra="ignore")
    hidden: tuple[Path, ...]


class RunSandbox:
    """A context manager for a sandbox like the search's, with `options` in place of its settings.

    `reading` has those of the options that say how to read a table.
    """

    def __init__(self, run: Path, options: Mapping[str, Any]) -> None:
        given = config.given(options)
        self.reading = {name: given.pop(name) for name in READING if name in given}
        # What went with the search's sandbox may not go with another.
        reset = dict.fromkeys(("image", "python") if given.keys() & {"sandbox", "image", "python"} else ())
        with Journal.read(run) as journal:
            self.settings = config.validated(
                Settings, journal.settings.model_dump() | reset | {"timeout": None} | given
            )
            self._task, result, stored = journal.task, journal.result, journal.record("inputs", _Hidden)
            self._programs = [journal.code(node) for node in result.members] if result else []
        self._stack, self._said = ExitStack(), SimpleQueue[str | None]()
        self._opened: Future[tuple[Sandbox, int]] | None = None
        if stored and result and all(map(result.models.get, result.members)):
            self._opened = Future()
            threading.Thread(target=self._open_early, args=(self._opened, stored.hidden), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Close the sandbox now or, if it is still starting, as soon as it has. A build may take minutes."""
        if self._opened:
            self._opened.add_done_callback(lambda _: self._stack.close())

    def open(self, hidden: tuple[Path, ...], held: int) -> tuple[Sandbox, int]:
        """Return what `local_sandbox` yields. The arguments count only if it has not begun to start."""
        if self._opened is None:
            self._opened = Future()
            self._open(self._opened, hidden, held)
        else:
            while not (self._opened.done() and self._said.empty()):
                if line := self._said.get():
                    logger.info(line)
        return self._opened.result()

    def _open_early(self, opened: "Future[tuple[Sandbox, int]]", hidden: tuple[Path, ...]) -> None:
        with reporting(self._said.put):
            self._open(opened, hidden, 0)
        self._said.put(None)

    def _open(self, opened: "Future[tuple[Sandbox, int]]", hidden: tuple[Path, ...], held: int) -> None:
        settings = self.settings
        opening = local_sandbox(
            settings, self._task, hidden, settings.trusted, programs=self._programs, held=held
        )
        try:
            opened.set_result(self._stack.enter_context(opening))
        except BaseException as error:
            opened.set_exception(error)
