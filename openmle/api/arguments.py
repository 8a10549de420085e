"""Split a call's arguments into task sources and flags, saving data frames and functions for a resume."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from openmle.api.notebook import metric_source
from openmle.api.options import Place
from openmle_evo import output_folder
from openmle_gym.errors import InputError
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.tables.frames import Table
from openmle_gym.tables.task_keywords import source_of

Tasks: TypeAlias = Table | Sequence[Table]

DATA = "data"


def listed(task: Tasks) -> Sequence[Table]:
    return task if isinstance(task, Sequence) and not isinstance(task, str) else [task]


@contextmanager
def described(
    task: Tasks, options: Mapping[str, Any], out: Path
) -> Iterator[tuple[list[Source], dict[str, Any]]]:
    """Yield the tasks' sources, and the options that are not about the tasks.

    Data frames and a metric function are saved under `out`. They stay only if it then holds a run.
    """
    made: list[Path] = []

    def save(name: str, content: bytes) -> str:
        path = out / DATA / hashlib.sha256(content).hexdigest()[:12] / name
        if not path.exists():
            made.extend(part for part in (path, *path.parents) if not part.exists())
            path.parent.mkdir(parents=True, exist_ok=True)
            atomic.write(path, content)
        return str(path)

    try:
        flags = dict(options)
        about = {name: flags.pop(name) for name in Source.model_fields if name in flags}
        if callable(metric := about.get("metric")):
            about["metric"] = f"{save('metric.py', metric_source(metric).encode())}:{metric.__name__}"
        if not (tasks := listed(task)):
            raise InputError("Name at least one task.")
        yield [source_of(one, about, save) for one in tasks], flags
    finally:
        if not output_folder.kind_of(out):
            for path in sorted(made, reverse=True):
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()


def new_folder() -> Path:
    """Name a default output folder, by the time and the process."""
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def optional_path(path: Place | None) -> Path | None:
    return None if path is None else Path(path)
