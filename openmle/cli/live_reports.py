"""Rewrite the report of each long run while it goes, in a process that yields to the search."""

import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from openmle_evo.events import Event, RunSnapshot

EVERY = 180.0
REST = 20
"""A report that is slow to write is written again only after this many times as long."""
LONGEST_WAIT = 300.0
EXIT_SECONDS = 2.0


class Refresher:
    """Writes one report at a time. A run that is over sooner than `every` seconds gets none."""

    def __init__(self, every: float = EVERY) -> None:
        self._every = every
        self._due: dict[Path, float] = {}
        self._unfinished: set[Path] = set()
        """The runs whose report says that they are running."""
        self._deadline = 0.0
        self._writer: subprocess.Popen[bytes] | None = None
        self._writing = Path(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """Brings the reports up to date, as far as the time budget allows. Ctrl-C waits for nothing."""
        try:
            while self._unfinished and not failure and (left := self._deadline - time.monotonic()) > 0:
                self._write(self._unfinished.pop())
                if self._writer:
                    with suppress(subprocess.TimeoutExpired):
                        self._writer.wait(left)
        finally:
            self._stop()

    def hear(self, event: Event) -> None:
        if not isinstance(event, RunSnapshot):
            return
        now, left = time.monotonic(), event.budgets.get("budget", math.inf) - event.used["budget"]
        self._deadline = now + min(left - EXIT_SECONDS, LONGEST_WAIT)
        if self._writer and self._writer.poll() is not None:
            self._writer, (folder, began) = None, self._writing
            if folder in self._due:
                self._due[folder] = now + max(self._every, REST * (now - began))
        if event.ended:
            self._due.pop(event.folder, None)
        elif self._writer is None:
            if now >= self._due.setdefault(event.folder, now + self._every):
                self._due[event.folder] = now + self._every
                self._unfinished.add(event.folder)
                self._write(event.folder)
            elif ended := self._unfinished - self._due.keys():
                self._unfinished.remove(folder := ended.pop())
                self._write(folder)

    def _write(self, folder: Path) -> None:
        self._stop()
        self._writing = folder, time.monotonic()
        with suppress(OSError):  # The search matters more than its report.
            self._writer = subprocess.Popen(
                [sys.executable, "-P", "-m", "openmle", "report", "--", str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            os.setpriority(os.PRIO_PROCESS, self._writer.pid, 19)

    def _stop(self) -> None:
        if self._writer:
            self._writer.kill()
            self._writer.wait()
            self._writer = None
