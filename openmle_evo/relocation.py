"""Guess where a run's files are now, after they or the whole project were moved."""

from collections.abc import Iterator
from pathlib import Path

from openmle_gym.source import Source

LEVELS = 5
"""How many folders above a run are looked in."""
FILES = ("test", "sample", "answers", "leaderboard")
TASK_FILES = ("task.toml", "train.csv", "prepared")


def sources(source: Source, run: Path, data: Path | None = None) -> Iterator[Source]:
    """The source as it may be now, likeliest first: in `data` if given, or else in place or near the run."""
    task = Path(source.task)
    if not task.is_absolute():  # A built-in task.
        yield source
        return
    guesses = [] if data else [source]
    for base in [data.absolute()] if data else _around(run):
        # The task may be that very folder, under a new name.
        itself = base.is_file() or (
            not task.suffix and (data or any((base / n).exists() for n in TASK_FILES))
        )
        for now in filter(None, [_under(base, task), itself and base]):
            guesses.append(_moved(source, now, base if base.is_dir() else base.parent))
    yield from dict.fromkeys(guesses)


def present(source: Source, run: Path, data: Path | None = None) -> Source:
    """The first guess that exists, for a task with no fingerprint yet to be known by."""
    return next((one for one in sources(source, run, data) if Path(one.task).exists()), source)


def script(reference: str, run: Path) -> str:
    """FILE.py:NAME as it is, or with the file that lies near the run if the first is gone."""
    file, colon, name = reference.partition(".py:")
    path = Path(f"{file}.py")
    if not colon or path.exists():
        return reference
    return next((f"{found}:{name}" for base in _around(run) if (found := _under(base, path))), reference)


def is_same_task(one: Source, other: Source) -> bool:
    """Whether they say the same of their data, wherever it lies. Only a fingerprint tells the rest."""

    def said(source: Source) -> dict[str, object]:
        names = {
            name: Path(path).name for name in ("task", "metric", *FILES) if (path := getattr(source, name))
        }
        return source.model_dump(exclude={"reading_version"}) | names

    return said(one) == said(other)


def _around(run: Path) -> list[Path]:
    """Folders that others can write to are left out, as a script found there would be run."""
    return [base for base in (run.absolute(), *run.absolute().parents[:LEVELS]) if not _is_public(base)]


def _is_public(folder: Path) -> bool:
    return folder.exists() and folder.stat().st_mode & 0o1002 == 0o1002


def _under(base: Path, path: Path) -> Path | None:
    """The longest end of `path` that exists under `base`."""
    ends = (base.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next((end for end in ends if end.exists()), None)


def _moved(source: Source, task: Path, base: Path) -> Source:
    update: dict[str, object] = {"task": str(task)}
    update |= {name: _under(base, path) or path for name in FILES if (path := getattr(source, name))}
    file, suffix, name = (source.metric or "").rpartition(".py")
    if suffix and (found := _under(base, Path(file + suffix))):
        update["metric"] = f"{found}{name}"
    return source.model_copy(update=update)
