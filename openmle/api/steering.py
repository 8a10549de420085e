"""The public functions that steer a run from outside it. Each command calls the one of its name."""

import math
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from openmle.api.options import Place
from openmle.api.run import Run
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.node import Node
from openmle_evo.records.steering import LONGEST_ADVICE, Request
from openmle_evo.settings.search import Script
from openmle_evo.storage import inbox
from openmle_evo.storage.batch import Batch, one_run
from openmle_evo.storage.summary import of_node
from openmle_gym.errors import InputError
from openmle_gym.system.keywords import keywords

POLL_SECONDS = 0.2
PATIENCE = 5.0
"""How long a call waits for a live run to take its request."""
LONGEST_PROGRAM = 1 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class Receipt:
    """What became of a request. `message` says so in words.

    `taken` is False while it waits for the run. Once an added program is judged, `node` is as `Run.node`
    gives it, with `best` for whether it is the run's best.
    """

    taken: bool
    message: str
    node: dict[str, Any] | None = None


@keywords
def tell(run: Place, advice: str) -> Receipt:
    """Give advice, which every later move of a model sees. If the run is not running, it waits for a resume.

    Args:
        run: A `Run`, or its folder. A batch passes the advice to each of its runs.
        advice: In plain words, of at most 2,000 characters.

    Returns:
        Whether the run has `taken` it, and a `message`.

    Example:
        >>> openmle.tell("run", "The dates matter: try the day of the week.")
    """
    folder, advice = _steerable(run), advice.strip().encode(errors="replace").decode()
    if not 0 < len(advice) <= LONGEST_ADVICE:
        raise InputError(f"Advice has 1 to {LONGEST_ADVICE:,} characters, and this has {len(advice):,}.")
    settings = Batch.open(folder).settings
    request = inbox.post(folder, kind="advice", text=advice)
    unread = (
        "" if settings.models or settings.proposers else " The recipes cannot read it; it is for a --model."
    )
    if output_folder.kind_of(folder) == "batch" and output_folder.is_locked(folder):
        return Receipt(True, f"The batch's runs get the advice, also those that begin later.{unread}")
    if _taken(folder, request):
        return Receipt(True, f"Later moves see the advice.{unread}")
    return Receipt(False, _waits(folder, "The advice") + unread)


@keywords
def add(run: Place, program: Place, *, wait: bool = False) -> Receipt:
    """Have a program judged like any other, so that it can join the ensemble.

    If the run is not running, the program waits for a resume. One that the run has judged is not run again.

    Args:
        run: A `Run`, or its folder.
        program: The path of a plain script or a staged program.
        wait: Return only once it is judged, or the run has ended.

    Returns:
        Whether the run has `taken` it, a `message`, and its `node` if it has been judged.

    Example:
        >>> openmle.add("run", "mine.py", wait=True).node["score"]
    """
    from openmle_evo.search import static_checks

    folder, script = one_run(_steerable(run)), Script.read(Path(program))
    if script.is_empty or len(script.code) > LONGEST_PROGRAM:
        raise InputError(
            f"{program} holds no Python script" + ("." if script.is_empty else " of under 1 MB.")
        )
    settings = Batch.open(folder).settings
    if settings.refines and settings.private:
        raise InputError(f"{settings.strategy} shows the model every program, so a private run takes none.")
    digest = static_checks.inspect(script.code).digest

    def judged() -> Node | None:
        with Journal.read(folder) as journal:
            return inbox.node_of(digest, journal.nodes())

    if node := judged():
        return _verdict(folder, node, f"{script.name} was judged before. ")
    request = inbox.post(folder, kind="program", text=script.code, name=script.name)
    taken = _taken(folder, request, math.inf if wait else PATIENCE)
    if taken and taken.held:
        resume = f"openmle resume {shlex.quote(str(folder))}"
        advice = f"Stop the run, then `{resume}` where a sandbox works, or with --sandbox none."
        return Receipt(False, f"{script.name} waits: {taken.note}. {advice}")
    if wait and (node := _while_running(folder, judged, math.inf, 5 * POLL_SECONDS)):
        return _verdict(folder, node)
    if not (taken and output_folder.is_locked(folder)):
        return Receipt(False, _waits(folder, script.name))
    if taken.note:
        return Receipt(True, f"{script.name} waits for any time that is left, or for a resume: {taken.note}.")
    return Receipt(True, f"{script.name} is next to be judged.")


@keywords
def stop(run: Place, *, node: int | None = None, wait: bool = False) -> Receipt:
    """End a search early, with its ensemble and submission written within about a minute. Or stop one node.

    Args:
        run: A `Run`, or its folder. A batch stops its runs, and begins no other.
        node: Stop only this node. A resume does not run it again.
        wait: Return only once the search has ended, or the node has.

    Returns:
        Whether the run has `taken` the request, and a `message`.

    Example:
        >>> openmle.stop("run", wait=True)
    """
    folder = _steerable(run)
    if node is not None:
        return _stop_node(one_run(folder), node, wait)
    if not output_folder.is_locked(folder):
        return Receipt(False, f"{folder} is not running.")
    request = inbox.post(folder, kind="stop")
    if wait:
        _while_running(folder, lambda: None, math.inf)
    taken = output_folder.kind_of(folder) == "batch" or bool(_taken(folder, request))
    if not output_folder.is_locked(folder):
        return Receipt(taken, f"{folder} has ended.")
    when = "now" if taken else "once it sees the request"
    return Receipt(taken, f"{folder} ends its search {when}, and then writes its submission.")


@keywords
def logs(run: Place, *, node: int | None = None, follow: bool = False) -> Iterator[str]:
    """Read a run's log, or what a node's program printed on each fold.

    Args:
        run: A `Run`, or its folder.
        node: The node whose log to read.
        follow: Go on with new lines until the run ends. With `node`, wait until that node has ended.

    Returns:
        The lines, without their line ends.

    Example:
        >>> print(*openmle.logs("run", node=3), sep="\\n")
    """
    Run(run)
    if node is None:
        return _lines(Path(run), follow)
    folder = one_run(Path(run))
    if follow:
        _while_running(folder, lambda: node not in _unfinished(folder), math.inf)
    if node in _unfinished(folder):
        raise InputError(f"Node {node} has not ended, so it has no log yet. --follow waits for it.")
    log = of_node(folder, node)["log"]
    with Journal.read(folder) as journal:
        folds = journal.fold_logs(node)
    parts = [f"==== fold {number} ====\n{text}" for number, text in enumerate(folds, 1)]
    # The node's log is one fold's, with any note on why it ended.
    if note := min((log.removeprefix(text).strip("\n") for text in ["", *folds]), key=len):
        parts.append(f"==== node {node} ====\n{note}" if folds else note)
    return (line for part in parts for line in part.splitlines())


def _steerable(run: Place) -> Path:
    """Give the run's folder, unless it is part of an experiment, whose runs must be treated alike."""
    folder = Run(run).folder.resolve()
    # A tuning's searches lie two or three folders below it.
    tunings = [above.parent for above in folder.parents[:2] if above.name == output_folder.RUNS]
    for whole in (folder, folder.parent, *tunings):
        if (kind := output_folder.kind_of(whole)) in ("ablation", "tuning"):
            raise InputError(
                f"The runs of this {kind} are compared, so none is steered. Ctrl-C stops them all."
            )
    return Path(run)


def _while_running(
    folder: Path, look: Callable[[], T | None], seconds: float, pause: float = POLL_SECONDS
) -> T | None:
    """Look until something is found, the time is over or the run has ended."""
    deadline = time.monotonic() + seconds
    while True:
        running = output_folder.is_locked(folder)  # Before looking, so that the run's last act is seen.
        if (found := look()) or not running or time.monotonic() > deadline:
            return found
        time.sleep(pause)


def _taken(folder: Path, request: Request, seconds: float = PATIENCE) -> Request | None:
    def look() -> Request | None:
        with Journal.read(folder) as journal:
            return next((one for one in inbox.taken(journal) if one.id == request.id), None)

    return _while_running(folder, look, seconds) if output_folder.kind_of(folder) == "run" else None


def _waits(folder: Path, what: str) -> str:
    if output_folder.is_locked(folder):
        return f"{what} is in the inbox of {folder}, which has not looked there yet."
    resume = f"`openmle resume {shlex.quote(str(folder))}`"
    return f"{folder} is not running. {what} waits for {resume}, with a larger budget if that is spent."


def _verdict(folder: Path, node: Node, preface: str = "") -> Receipt:
    summary = Run(folder).summary()
    best = summary["best"] == node.id
    score = "" if node.score is None else f", {summary['metric']} {node.score:.6g}"
    message = f"{preface}Node {node.id}: {node.status}{score}{', the best so far' * best}."
    return Receipt(True, message, of_node(folder, node.id) | {"best": best})


def _unfinished(folder: Path) -> list[int]:
    with Journal.read(folder) as journal:
        return [move.id for move in journal.unfinished_moves() if not move.question]


def _stop_node(folder: Path, id: int, wait: bool) -> Receipt:
    under_way = _unfinished(folder)
    with Journal.read(folder) as journal:
        nodes = list(journal.nodes())
    # A program that was cut off is run again by a resume, as a new node.
    cut_off = [n.id for n in nodes if n.status == "cancelled" and not inbox.node_of(n.digest, nodes)]
    if id not in (*under_way, *cut_off):
        others = f"Under way: {', '.join(map(str, under_way)) or 'none'}."
        raise InputError(
            f"Node {id} {'has ended' if id in (n.id for n in nodes) else 'is not running'}. {others}"
        )
    if not _taken(folder, inbox.post(folder, kind="stop_node", node=id), math.inf if wait else PATIENCE):
        return Receipt(False, _waits(folder, f"The order to stop node {id}"))
    if wait:
        _while_running(folder, lambda: id not in _unfinished(folder), math.inf)
    return Receipt(True, f"Node {id} is stopped, and will not be run again.")


def _lines(folder: Path, follow: bool) -> Iterator[str]:
    path, offset, more = folder / output_folder.LOG, 0, True
    while more:
        more = follow and output_folder.is_locked(folder)
        if follow:
            time.sleep(POLL_SECONDS)  # A command logs its last lines just after it frees the lock.
        if path.exists():
            with path.open("rb") as file:  # Opened anew, as NFS shows what others wrote only then.
                file.seek(offset)
                for line in file:
                    if more and not line.endswith(b"\n"):
                        break
                    offset += len(line)
                    yield line.decode(errors="replace").rstrip("\r\n")
