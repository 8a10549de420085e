"""Write log.txt in an output folder: every message, and the traceback of a crash."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from openmle_evo import output_folder
from openmle_gym.system.logs import logger, recording

FORMAT = logging.Formatter("%(asctime)s %(prefix)s%(message)s", "%Y-%m-%d %H:%M:%S")


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Append messages to the folder's log. They wait until it holds a run, so a refusal leaves nothing."""
    waiting: list[str] = []

    def write(record: logging.LogRecord) -> None:
        waiting.append(f"{FORMAT.format(record)}\n")
        if output_folder.kind_of(folder):
            with (
                suppress(OSError),
                (folder / output_folder.LOG).open("a", encoding="utf-8", errors="replace") as file,
            ):
                file.writelines(waiting)
            waiting.clear()

    with recording(write):
        try:
            yield
        except Exception:
            logger.debug("Stopped by this error:", exc_info=True)
            raise
