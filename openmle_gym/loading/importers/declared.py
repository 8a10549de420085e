"""A folder whose definition says where everything is."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.importers.hooks import HOOKS
from openmle_gym.loading.importers.listing import open_table
from openmle_gym.source import Source, TrainingSource
from openmle_gym.tables.archives import locate
from openmle_gym.tables.column_names import find, respell
from openmle_gym.task_config import RawTask, TaskConfig, read_definition

DESCRIPTIONS = ("description.md", "description.txt", "README.md", "data_description.txt")
MAX_DESCRIPTION = 100_000


def read_folder(path: Path, source: Source, name: str) -> RawTask:
    definition = read_definition(path)
    return read(path.parent, described(path.parent, definition, definition.name or name), source)


def described(folder: Path, definition: TaskConfig, name: str) -> TaskConfig:
    """With its name, and with the folder's own description ahead of the definition's."""
    text = ""
    if path := next((folder / each for each in DESCRIPTIONS if (folder / each).is_file()), None):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_DESCRIPTION)
    return definition.model_copy(
        update={"name": name, "description": f"{text}\n\n{definition.description}".strip()}
    )


def overridden(definition: TaskConfig, source: Source) -> TaskConfig:
    """What the user typed wins. Another metric does not inherit what was said of the task's own."""
    given = source.model_dump(exclude={"task"}, exclude_defaults=True)
    given = {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}
    reset = {"direction": None, "form": None} if source.metric else {}
    reset |= {"group": None, "time": None} if source.group or source.time else {}
    reset |= {"sample": None, "answers": None} if source.test and definition.test != str(source.test) else {}
    return definition.model_copy(update=reset | given | {"drop": (*definition.drop, *source.drop)})


def read(folder: Path, definition: TaskConfig, source: Source) -> RawTask:
    definition, tested = overridden(definition, source), not isinstance(source, TrainingSource)
    if not (tested or definition.hook):
        definition = definition.model_copy(update={"test": None, "answers": None})

    def table(path: str | None, sheet: str | None = None) -> pa.Table | None:
        return None if path is None else open_table(locate(folder, path), sheet)

    if definition.hook:
        train, test = HOOKS[find(definition.hook, list(HOOKS), "hook")](folder, definition)
    else:
        train, test = table(definition.train, definition.sheet), table(definition.test, definition.sheet)
    paths = (definition.train, definition.test, definition.answers)
    material = RawTask(definition, folder, train, originals=tuple(folder / path for path in paths if path))
    material = with_tests(material, test, table(definition.sample), table(definition.answers))
    return material if tested else replace(material, test=None, answers=None)


def with_tests(
    material: RawTask, test: pa.Table | None, sample: pa.Table | None, answers: pa.Table | None
) -> RawTask:
    """Spells columns as the training table does. With no test table, the sample's ids are the test rows."""
    names, header = material.train.column_names, () if sample is None else tuple(sample.column_names)
    test, sample, answers = (
        None if table is None else respell(table, names) for table in (test, sample, answers)
    )
    if test is None and sample is not None:
        test = sample.select([0])
    if test is None and answers is not None:
        raise InputError("there are answers but no test rows; name those with --test")
    return replace(material, test=test, sample=sample, answers=answers, header=header)
