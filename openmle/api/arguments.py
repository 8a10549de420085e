"""From a call's arguments to sources and flags. Frames and functions become files, for a resume to read."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from openmle.api.notebook import frame_bytes, metric_source
from openmle_evo import output_folder
from openmle_gym.errors import InputError
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.system.config import given, validated

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = "str | Path | pd.DataFrame"
Tasks: TypeAlias = "Table | Sequence[Table]"

DATA = "data"
TABLES = ("test", "sample", "answers", "leaderboard")
REPEATABLE = ("model", "weights")


def _flags(options: dict[str, Any]) -> dict[str, Any]:
    """As a command has them: what may be repeated is a tuple, even if one was given."""
    lists = {name: tuple(value) for name, value in options.items() if isinstance(value, list)}
    lone = {name: (options[name],) for name in REPEATABLE if isinstance(options.get(name), str)}
    return options | lists | lone


def listed(task: Tasks) -> Sequence[Table]:
    return task if isinstance(task, Sequence) and not isinstance(task, str) else [task]


@contextmanager
def described(
    task: Tasks, options: dict[str, Any], out: Path
) -> Iterator[tuple[list[Source], dict[str, Any]]]:
    """The tasks, and the options that are not about them. The files stay only if `out` then holds a run."""
    made: list[Path] = []

    def keep(name: str, content: bytes) -> str:
        path = out / DATA / hashlib.sha256(content).hexdigest()[:12] / name
        if not path.exists():
            made.extend(part for part in (path, *path.parents) if not part.exists())
            path.parent.mkdir(parents=True, exist_ok=True)
            atomic.write(path, content)
        return str(path)

    def named(table: Table, name: str) -> str:
        return str(table) if isinstance(table, str | Path) else keep(f"{name}.parquet", frame_bytes(table))

    try:
        flags = _flags(options)
        about = {name: flags.pop(name, None) for name in Source.model_fields}
        about |= {name: named(about[name], name) for name in TABLES if about[name] is not None}
        if callable(metric := about["metric"]):
            about["metric"] = f"{keep('metric.py', metric_source(metric).encode())}:{metric.__name__}"
        about = given(about)
        if not (tasks := listed(task)):
            raise InputError("Name at least one task.")
        yield [validated(Source, about | {"task": named(one, "train")}) for one in tasks], flags
    finally:
        if not output_folder.kind_of(out):
            for path in sorted(made, reverse=True):
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()
