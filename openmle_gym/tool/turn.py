"""Run one call of the `python` tool in a sandbox, and check what comes back."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from openmle_gym.sandbox.base import Execution, Limits, Sandbox
from openmle_gym.sandbox.reply import CAUSES
from openmle_gym.tool import inside

GRACE_SECONDS = 2.0
"""Past the time limit, for code that cannot be interrupted and for packing the folder."""
PICTURE_BYTES = 600_000


@dataclass(frozen=True)
class Turn:
    """A model's code, the archive of the files that its earlier calls left, and its parents' code."""

    code: str
    files: bytes = b""
    parents: tuple[str, ...] = ()


@dataclass(frozen=True)
class TurnOutput:
    """What a call printed, its pictures as JPEGs in base64, and the archive for the next call.

    The archive is the model's own work, so it is unpacked only in a sandbox.
    """

    log: str
    seconds: float
    pictures: tuple[str, ...] = ()
    files: bytes = b""


def calling(function: Callable[..., None], *arguments: object) -> str:
    """Write the program that calls one of inside.py's functions with these plain values."""
    return f"{Path(inside.__file__).read_text('utf-8')}\n{function.__name__}(*{arguments!r})\n"


def execute(
    sandbox: Sandbox, inputs: Path, turn: Turn, limits: Limits, texts: Sequence[str] | None = None
) -> Execution:
    """Run the code on `inputs`, which has an `inside.FOLDER`. `texts` is as for `inside.main`."""
    program = calling(inside.main, turn.code, limits.seconds, list(turn.parents), texts)
    wider = {"seconds": limits.seconds + GRACE_SECONDS, "submission": inside.MOST_BYTES + (8 << 20)}
    archive = inputs / inside.FOLDER / inside.ARCHIVE
    try:
        if turn.files:
            archive.write_bytes(turn.files)
            archive.chmod(0o644)
        return sandbox.run(program, inputs, limits.model_copy(update=wider))
    finally:
        archive.unlink(missing_ok=True)


def read(execution: Execution, turn: Turn) -> TurnOutput:
    """Read an execution's result. Code that was killed leaves the files as they were before it."""
    if execution.submission is None:
        log = execution.log.removesuffix(CAUSES["missing"][1]).rstrip()
        lost = "[The process ended early, so the files that this call wrote are lost]"
        return TurnOutput(f"{log}\n{lost}".lstrip(), execution.seconds, (), turn.files)
    listed, _, files = execution.submission.partition(b"\n")
    pictures: tuple[str, ...] = ()
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        pictures = tuple(filter(_is_small_picture, json.loads(listed)[: inside.MOST_PICTURES]))
    return TurnOutput(execution.log, execution.seconds, pictures, files)


def _is_small_picture(text: str) -> bool:
    """Check a picture's header, as the code could have written the result itself. No pixel is decoded."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        data = base64.b64decode(text, validate=True)
        return len(data) <= PICTURE_BYTES and max(JpegImageFile(io.BytesIO(data)).size) <= inside.PICTURE_SIDE
    except (OSError, SyntaxError, ValueError):
        return False
