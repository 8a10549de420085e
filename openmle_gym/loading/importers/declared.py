"""Import a task whose `TaskConfig` names its files, as a task.toml does. Other importers build on this."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.importers.hooks import HOOKS
from openmle_gym.loading.importers.listing import open_table
from openmle_gym.source import Source, TrainingSource
from openmle_gym.tables.archives import locate
from openmle_gym.tables.column_names import find, respell
from openmle_gym.task_config import RawTask, TaskConfig, read_config

DESCRIPTIONS = ("description.md", "description.txt", "README.md", "data_description.txt")
MAX_DESCRIPTION = 100_000


def read_folder(path: Path, source: Source, name: str) -> RawTask:
    config = read_config(path)
    return read(path.parent, described(path.parent, config, config.name or name), source)


def described(folder: Path, config: TaskConfig, name: str) -> TaskConfig:
    """Set the config's name, and put the folder's description file ahead of its own description."""
    text = ""
    if path := next((folder / each for each in DESCRIPTIONS if (folder / each).is_file()), None):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_DESCRIPTION)
    return config.model_copy(update={"name": name, "description": f"{text}\n\n{config.description}".strip()})


def overridden(config: TaskConfig, source: Source) -> TaskConfig:
    """Apply the user's options over the config. A new metric resets the direction and the form."""
    given = source.model_dump(exclude={"task"}, exclude_defaults=True)
    given = {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}
    reset = {"direction": None, "form": None} if source.metric else {}
    reset |= {"group": None, "time": None} if source.group or source.time else {}
    reset |= {"sample": None, "answers": None} if source.test and config.test != str(source.test) else {}
    return config.model_copy(update=reset | given | {"drop": (*config.drop, *source.drop)})


def read(folder: Path, config: TaskConfig, source: Source) -> RawTask:
    """Read the tables that the config names, after applying the user's options."""
    config, tested = overridden(config, source), not isinstance(source, TrainingSource)
    if not (tested or config.hook):
        config = config.model_copy(update={"test": None, "answers": None})

    def table(path: str | None, sheet: str | None = None) -> pa.Table | None:
        return None if path is None else open_table(locate(folder, path), sheet)

    if config.hook:
        train, test = HOOKS[find(config.hook, list(HOOKS), "hook")](folder, config)
    else:
        train, test = table(config.train, config.sheet), table(config.test, config.sheet)
    paths = (config.train, config.test, config.answers)
    raw = RawTask(config, folder, train, originals=tuple(folder / path for path in paths if path))
    raw = with_tests(raw, test, table(config.sample), table(config.answers))
    return raw if tested else replace(raw, test=None, answers=None)


def with_tests(
    raw: RawTask, test: pa.Table | None, sample: pa.Table | None, answers: pa.Table | None
) -> RawTask:
    """Add the test table, sample and answers, with columns spelled as in the training table.

    With no test table, the sample's ids are the test rows.
    """
    names, header = raw.train.column_names, () if sample is None else tuple(sample.column_names)
    test, sample, answers = (
        None if table is None else respell(table, names) for table in (test, sample, answers)
    )
    if test is None and sample is not None:
        test = sample.select([0])
    if test is None and answers is not None:
        raise InputError("there are answers but no test rows; name those with --test")
    return replace(raw, test=test, sample=sample, answers=answers, header=header)
