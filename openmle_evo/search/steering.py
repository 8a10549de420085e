"""Act on what the user asks of a live run: take advice, judge a program, and stop a node or the search."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from openmle_evo.ensemble.submission import SubmissionBuilder
from openmle_evo.proposers.user_scripts import UserScripts
from openmle_evo.records.context import Brief
from openmle_evo.records.move import MoveRecord
from openmle_evo.records.steering import Request
from openmle_evo.search import static_checks
from openmle_evo.search.state import SearchState
from openmle_evo.settings.search import Script
from openmle_evo.storage import inbox
from openmle_gym.system.logs import logger

POLL_SECONDS = 0.5
STOP_SECONDS = 60.0
"""The most time that the ensemble and its refits get after a stop."""
ADVICE_ROOM = 4000
"""The characters of advice that a move sees. The oldest advice gives way."""
BY_USER = "[Stopped by the user]"
UNCONFINED = "this run has no sandbox, and only the recipes' own programs may run without one"
FINISHING = "the search is over and the ensemble is being built"


class NodeStopped(Exception):
    """The user has stopped the move."""


class Steering:
    """Takes the requests in a run's inbox, and in that of its `batch`. Each is journalled, then acted on.

    Advice becomes part of the brief, which each move names by its id, so a resume rebuilds the same contexts.
    """

    def __init__(self, state: SearchState, batch: Path | None = None) -> None:
        self._state, self._journal = state, state.journal
        self._inboxes = [self._journal.folder, *filter(None, [batch])]
        self._taken = {request.id: request for request in inbox.taken(self._journal)}
        self._stopped_nodes = {request.node for request in self._of("stop_node")}
        self._moves: dict[asyncio.Timeout, MoveRecord] = {}
        self._stop = asyncio.Event()
        self._may_run = self._finishing = False
        self.scripts = UserScripts(state.settings.start_from)
        """The proposer of the scripts that the run began with, and then of those that were added."""
        self.added_late = False
        """Whether a program came during the last `finish`."""

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def begin(self, confined: bool) -> None:
        """Take what has waited for the run, once it is known whether its sandbox confines programs."""
        self._may_run = confined or self._state.settings.sandbox == "none"
        for request in self._of("program"):
            self._offer(request)
        self._take_new()

    def advised(self, brief: Brief) -> Brief:
        """Return the brief with the goal and the latest advice."""
        lines = _latest([f"- {request.text}" for request in self._of("advice")], ADVICE_ROOM)
        advice = "\n".join(["Said during the search, the latest last:", *lines]) if lines else ""
        goal = "\n\n".join(filter(None, [self._state.settings.goal.strip(), advice]))
        return brief.model_copy(update={"goal": goal})

    @contextmanager
    def watching(self, on_change: Callable[[], None]) -> Iterator[None]:
        """Take new requests in the background during the block, and call `on_change` after each lot."""

        async def watch() -> None:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                if self._take_new():
                    on_change()

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            if not watcher.cancel():
                watcher.result()

    def check(self, move: MoveRecord) -> None:
        """Raise `NodeStopped` if the user has stopped this move, or the node that it runs again."""
        if self._is_stopped(move):
            raise NodeStopped

    @asynccontextmanager
    async def stoppable(self, move: MoveRecord) -> AsyncIterator[None]:
        """Cancel the block and raise `NodeStopped`, if the user stops the move meanwhile."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._moves[scope] = move
                yield
        except TimeoutError:
            if scope.expired():
                raise NodeStopped from None
            raise
        finally:
            del self._moves[scope]

    async def finish(self, builder: SubmissionBuilder, seconds: float) -> None:
        """Build the submission in `seconds`. After a stop, do it soon, with no promotion and no long fit."""
        deadline = time.monotonic() + seconds
        self._finishing, self.added_late = True, False
        try:
            if not self.stopping:
                work = asyncio.create_task(builder.finish(seconds))
                stop = asyncio.create_task(self._stop.wait())
                try:
                    await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
                    if work.done() or deadline - time.monotonic() < STOP_SECONDS:
                        return await work
                finally:
                    work.cancel()
                    stop.cancel()
                    await asyncio.gather(work, stop, return_exceptions=True)
            builder.fits.hurried = True
            await builder.finish(min(deadline - time.monotonic(), STOP_SECONDS))
        finally:
            self._finishing = False

    def _take_new(self) -> bool:
        new = [request for folder in self._inboxes for request in inbox.read(folder, self._taken)]
        for request in sorted(new, key=lambda request: request.id):
            if request.kind == "program":
                request = self._received(request)
            self._journal.add_entry("request", request.id, request)
            self._taken[request.id] = request
            self._act(request)
        return bool(new)

    def _received(self, request: Request) -> Request:
        note = UNCONFINED if not self._may_run else FINISHING if self._finishing or self.stopping else ""
        digest = static_checks.inspect(request.text).digest
        return request.model_copy(update={"digest": digest, "note": note, "held": not self._may_run})

    def _act(self, request: Request) -> None:
        match request.kind:
            case "advice":
                logger.info(f"Advice from the user: {request.text}")
            case "program":
                logger.info(
                    f"The user added {request.name}." + f" It waits: {request.note}." * bool(request.note)
                )
                self._offer(request)
                self.added_late |= self._finishing and self._may_run
            case "stop":
                logger.info("Stopping, as the user asked.")
                self._stop.set()
            case "stop_node":
                logger.info(f"Stopping node {request.node}, as the user asked.")
                self._stopped_nodes.add(request.node)
                for scope, move in self._moves.items():
                    if self._is_stopped(move) and not scope.expired():
                        scope.reschedule(0)

    def _offer(self, request: Request) -> None:
        if self._may_run:
            # Before the program runs, so that no later resume or prediction takes the run for a trusted one.
            self._journal.set(settings=self._journal.settings.model_copy(update={"foreign_code": True}))
            self.scripts.add(Script(name=request.name, code=request.text))

    def _is_stopped(self, move: MoveRecord) -> bool:
        return move.id in self._stopped_nodes or (move.redo is not None and move.redo in self._stopped_nodes)

    def _of(self, kind: str) -> list[Request]:
        return [request for request in self._taken.values() if request.kind == kind]


def _latest(lines: Sequence[str], room: int) -> list[str]:
    kept: list[str] = []
    for line in reversed(lines):
        if (room := room - len(line)) < 0:
            break
        kept.insert(0, line)
    return kept
