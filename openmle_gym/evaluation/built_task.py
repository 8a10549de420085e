"""Check a task folder that a model's code wrote, before anything else reads it or a user gets it."""

import os
from collections.abc import Iterator
from pathlib import Path

from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.loading.importers import declared
from openmle_gym.loading.load import load
from openmle_gym.loading.side_files import check_inside, paths_by_pattern
from openmle_gym.source import Source
from openmle_gym.tables.unpacking import is_archive, is_visible
from openmle_gym.task_config import RawTask, read_config

CODE = (".py", ".pyc", ".pth", ".so", ".sh", ".ipynb", ".pkl", ".pickle")


def faults(folder: Path) -> list[str]:
    """List what is wrong with the task in an absolute `folder`, which has no links.

    It must hold no code, name no file outside itself, and pass `task check`.
    """
    source = Source(task=str(folder))
    try:
        _check_files(folder)
        _check_config(folder / "task.toml")
        # Reading the tables opens none of the files that their cells name. Loading does.
        for path in _named_files(declared.read_folder(folder / "task.toml", source, "task")):
            if not Path(os.path.normpath(path)).is_relative_to(folder):
                raise InputError("a cell names a file outside the task's folder")
        findings = check(load(source))
    except (InputError, OSError) as error:
        return [str(error)]
    return [f"The check that {one.claim} fails: {one.detail}" for one in findings if not one.holds]


def _check_files(folder: Path) -> None:
    for path in folder.rglob("*"):
        if not is_visible(path.name) or path.suffix.lower() in CODE or is_archive(path):
            raise InputError(f"{path} is code, an archive or a hidden file, which a task may not hold")
    if not (folder / "task.toml").is_file():
        raise InputError(f"{folder} has no task.toml")


def _check_config(path: Path) -> None:
    config = read_config(path)
    if config.hook or config.weights or ".py" in (config.metric or ""):
        raise InputError("task.toml may name no hook, no weights, and only a built-in metric")
    patterns = (pattern for column in config.files.values() for pattern in (column.train, column.test))
    tables = (config.train, config.test, config.sample, config.answers, config.leaderboard)
    for named in filter(None, (*tables, *patterns, *config.extras)):
        check_inside(named)


def _named_files(raw: RawTask) -> Iterator[str]:
    """Yield the path of each file that a row names, answers that are arrays included."""
    config = raw.config
    for name, column in config.files.items():
        yield from paths_by_pattern(raw.folder, column.train, raw.train).drop_null().to_pylist()
        if config.kind == "array" and name in config.target:
            for table in (raw.test, raw.answers):
                if table is not None and name in table.column_names:
                    yield from table[name].drop_null().to_pylist()
        elif raw.test is not None and name not in config.training_only:
            yield from (
                paths_by_pattern(raw.folder, column.test or column.train, raw.test).drop_null().to_pylist()
            )
