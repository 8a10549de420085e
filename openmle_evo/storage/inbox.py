"""The inbox of a run or a batch: a file for each request, which any process may write at any time.

Only the driver writes the journal, and files also work between machines that share a disk. A request stays in
the inbox when it is journalled, and is known by its id. So no kill can lose it or have it taken twice.
"""

import secrets
import time
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.node import Node
from openmle_evo.records.steering import Request
from openmle_gym.errors import InputError
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger


def new_id() -> str:
    return f"{time.time_ns():020}-{secrets.token_hex(4)}"


def post(folder: Path, **fields: Any) -> Request:
    """Leave a request for the run or batch in this folder."""
    request = Request(id=new_id(), **fields)
    try:
        _path(folder, request).parent.mkdir(exist_ok=True)
        atomic.write(_path(folder, request), request.model_dump_json().encode())
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return request


def read(folder: Path, known: Container[str] = ()) -> list[Request]:
    """List the requests whose ids are not `known`, oldest first. A file that is no request is set aside."""
    found = []
    for path in sorted((folder / output_folder.INBOX).glob("*.json")):
        try:
            if path.stem not in known:
                request = Request.model_validate_json(path.read_bytes())
                found.append(request.model_copy(update={"id": path.stem}))
        except ValidationError:
            logger.info(f"{path} is not a request that this OpenMLE knows, so it is set aside.")
            path.replace(path.with_suffix(".unread"))
        except OSError as error:  # It was withdrawn, or the file server is slow. The next look tries again.
            logger.debug(f"Cannot read {path}: {error}")
    return found


def drop_stops(folder: Path) -> None:
    """Remove the orders to stop, which were meant for a command that has ended since."""
    for request in read(folder):
        if request.kind == "stop":
            _path(folder, request).unlink(missing_ok=True)


def has_stop(folder: Path) -> bool:
    return any(request.kind == "stop" for request in read(folder))


def taken(journal: Journal) -> list[Request]:
    """List the requests that the run has journalled, in the order in which it took them."""
    return journal.entries("request", Request)


def node_of(digest: str, nodes: Iterable[Node]) -> Node | None:
    """Find the node that judged the program with this digest."""
    same = (node for node in nodes if node.digest == digest)
    return next((node for node in same if node.status not in ("cancelled", "duplicate")), None)


def has_programs(journal: Journal) -> bool:
    """Whether a program that was added to the run is still to be judged."""
    known = {request.id: request for request in taken(journal)}
    if any(request.kind == "program" for request in read(journal.folder, known)):
        return True
    programs = [request for request in known.values() if request.kind == "program"]
    nodes = list(journal.nodes()) if programs else []
    return any(node_of(request.digest, nodes) is None for request in programs)


def _path(folder: Path, request: Request) -> Path:
    return folder / output_folder.INBOX / f"{request.id}.json"
