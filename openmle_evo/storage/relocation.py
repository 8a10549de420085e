"""Guess where a run's files are now, after they or the whole project were moved."""

from collections.abc import Iterator
from pathlib import Path

from openmle_evo.settings.search import Settings
from openmle_gym.source import Source

LEVELS = 5
"""How many folders above a run are looked in."""
FILES = ("test", "sample", "answers", "leaderboard")
TASK_FILES = ("task.toml", "train.csv", "prepared")


def sources(source: Source, run: Path, data: Path | None = None) -> Iterator[Source]:
    """Yield where the source may be, likeliest first: in `data` if given, else in place or near the run."""
    task = Path(source.task)
    if not task.is_absolute():  # A built-in task.
        yield source
        return
    guesses = [] if data else [source]
    for base in [data.absolute()] if data else _around(run):
        # The task may be that very folder, under a new name.
        named = data or any((base / name).exists() for name in TASK_FILES)
        itself = base if base.is_file() or (named and not task.suffix) else None
        for now in filter(None, [_under(base, task), itself]):
            guesses.append(_moved(source, now, base if base.is_dir() else base.parent))
    yield from dict.fromkeys(guesses)


def present(source: Source, run: Path, data: Path | None = None) -> Source:
    """Take the first guess that exists, for a task that has no fingerprint yet to check against."""
    return next((one for one in sources(source, run, data) if Path(one.task).exists()), source)


def plugins(settings: Settings, run: Path) -> Settings:
    """Look near the run for the user's proposers, strategy and priors, if they are not where they were."""

    def near(path: Path) -> Path:
        found = (_under(base, path) for base in _around(run))
        return path if path.exists() else next(filter(None, found), path)

    def script(reference: str) -> str:
        file, suffix, name = reference.partition(".py:")
        return f"{near(Path(f'{file}.py'))}:{name}" if suffix else reference

    return settings.model_copy(
        update={
            "proposers": tuple(map(script, settings.proposers)),
            "strategy": script(settings.strategy),
            "priors_file": settings.priors_file and near(settings.priors_file),
        }
    )


def is_same_task(stored: Source, given: Source) -> bool:
    """Whether two sources are equal, apart from paths where the stored one is gone."""

    def is_gone(name: str) -> bool:
        old, new = (Path(str(getattr(source, name))) for source in (stored, given))
        return (
            old.is_absolute()
            and old.name == new.name
            and not old.with_name(old.name.partition(":")[0]).exists()
        )

    differing = (name for name, value in stored if value != getattr(given, name))
    return all(name == "reading_version" or is_gone(name) for name in differing)


def _around(run: Path) -> list[Path]:
    """List the run's folder and those above it, except public ones: a script found there would be run."""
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
