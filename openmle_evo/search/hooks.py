"""Run the user's commands on each new best and at the end of a run, beside the search."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Literal

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.node import Node
from openmle_evo.records.steering import HookRun
from openmle_evo.settings.hooks import Hooks
from openmle_evo.storage.inbox import new_id
from openmle_gym.system.logs import logger

POLL_SECONDS = 0.05
SLOW_SECONDS = 5.0
"""Of the bests that came while a command took longer than this, only the latest gets its turn."""
LONGEST_SECONDS = 600.0
"""A command for a new best is killed after this long, so that the next can run."""
GRACE_SECONDS = 30.0
"""How long the end of a run waits for each of the two commands. One that takes longer is left running."""


class HookRunner:
    """Runs one run's commands, one at a time. Facts reach them only in environment variables."""

    def __init__(self, journal: Journal, hooks: Hooks) -> None:
        self._journal, self._hooks = journal, hooks
        self._bests: deque[Node] = deque()
        self._announcing: asyncio.Task[None] | None = None
        self.is_current: Callable[[], bool] = lambda: True
        """Whether the submission has caught up with the incumbent."""

    def new_best(self, node: Node) -> None:
        if self._hooks.on_best:
            self._bests.append(node)
            if self._announcing is None or self._announcing.done():
                self._announcing = asyncio.create_task(self._announce())

    @asynccontextmanager
    async def running(self, incumbent: Callable[[], Node | None]) -> AsyncIterator[None]:
        """Run the last commands when the block ends or fails, unless the user interrupted it."""
        if self._hooks == Hooks() and self._journal.entries("hook", HookRun):
            logger.info("Commands are not stored: to have them run, give --on-best or --on-end again.")
        try:
            yield
        except Exception as error:
            with suppress(Exception):  # A full disk fails this too, and the first error is the one to report.
                await self._end(incumbent(), "interrupted", str(error))
            raise
        else:
            await self._end(incumbent(), self._journal.state, self._journal.reason)
        finally:
            if self._announcing:
                self._announcing.cancel()

    async def _announce(self) -> None:
        while self._bests:
            while not self.is_current():
                await asyncio.sleep(POLL_SECONDS)
            began = time.monotonic()
            await self._run("best", self._bests.popleft(), "running", "")
            while time.monotonic() - began > SLOW_SECONDS and len(self._bests) > 1:
                self._bests.popleft()

    async def _end(self, best: Node | None, state: str, reason: str) -> None:
        with suppress(TimeoutError):
            if self._announcing:
                await asyncio.wait_for(self._announcing, GRACE_SECONDS)
        with suppress(TimeoutError):
            if self._hooks.on_end:
                await asyncio.wait_for(self._run("end", best, state, reason), GRACE_SECONDS)

    async def _run(self, event: Literal["best", "end"], node: Node | None, state: str, reason: str) -> None:
        outcome = "was left running"
        try:
            command = self._hooks.on_best if event == "best" else self._hooks.on_end
            outcome = await self._execute(command, self._facts(event, node, state, reason))
        except (OSError, ValueError) as error:
            outcome = f"could not start: {error}"
        finally:
            (logger.debug if outcome == "exited with 0" else logger.info)(
                f"The --on-{event} command {outcome}."
            )
            run = HookRun(id=new_id(), event=event, node=node.id if node else None, outcome=outcome)
            self._journal.add_entry("hook", run.id, run)

    async def _execute(self, command: str, facts: dict[str, str]) -> str:
        with (self._journal.folder / output_folder.LOG).open("ab") as log:
            process = subprocess.Popen(
                command,
                shell=True,
                env=os.environ | facts,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # asyncio's own subprocesses are killed with the loop, and this one may outlive it.
        threading.Thread(target=process.wait, daemon=True).start()
        deadline = time.monotonic() + LONGEST_SECONDS
        while process.returncode is None:
            if time.monotonic() > deadline:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                return f"was killed after {LONGEST_SECONDS:g} s"
            await asyncio.sleep(POLL_SECONDS)
        return f"exited with {process.returncode}"

    def _facts(self, event: str, node: Node | None, state: str, reason: str) -> dict[str, str]:
        journal, result = self._journal, self._journal.result
        facts = {
            "EVENT": event,
            "RUN": journal.folder.absolute(),
            "STATE": state,
            "REASON": reason[:2000],
            "METRIC": journal.task.metric,
            "NODE": node and node.id,
            "SCORE": node and node.score,
            "ESTIMATE": result.estimate if result and event == "end" else None,
        }
        return {
            f"OPENMLE_{name}": "" if value is None else str(value).replace("\0", "")
            for name, value in facts.items()
        }
