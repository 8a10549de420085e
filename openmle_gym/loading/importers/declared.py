"""Import a task whose `TaskConfig` names its files, as a task.toml does. Other importers build on this."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.ids.id_column import id_name
from openmle_gym.loading.importers.answer_files import with_answer_files, with_answer_table
from openmle_gym.loading.importers.hooks import HOOKS
from openmle_gym.loading.importers.listing import open_table, side_files
from openmle_gym.source import Source, TrainingSource
from openmle_gym.tables.archives import locate
from openmle_gym.tables.cell_lines import CellLines
from openmle_gym.tables.column_names import find, respell
from openmle_gym.tables.io import from_columns
from openmle_gym.tables.parsing import trimmed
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
    reset: dict[str, object] = {"direction": None, "form": None} if source.metric else {}
    reset |= {"group": None, "time": None} if source.group or source.time else {}
    reset |= {"series": (), "horizon": None} if source.group or source.time == "none" else {}
    reset |= {"sample": None, "answers": None} if source.test and config.test != str(source.test) else {}
    return config.model_copy(update=reset | given | {"drop": (*config.drop, *source.drop)})


def read(folder: Path, config: TaskConfig, source: Source) -> RawTask:
    """Read the tables that the config names, after applying the user's options."""
    config, tested = overridden(config, source), not isinstance(source, TrainingSource)
    if not (tested or config.hook):
        config = config.model_copy(update={"test": None, "answers": None})

    def table(path: str | None, sheet: str | None = None) -> pa.Table | None:
        if path is None:
            return None
        found = locate(folder, path)
        return _file_names(found, config.id or "id") if found.is_dir() else open_table(found, sheet)

    if config.hook:
        train, test = HOOKS[find(config.hook, list(HOOKS), "hook")](folder, config)
    else:
        train, test = table(config.train, config.sheet), table(config.test, config.sheet)
    paths = (config.train, config.test, config.answers)
    raw = RawTask(config, folder, train, originals=tuple(folder / path for path in paths if path))
    raw = with_answer_files(with_tests(raw, test, None, None))
    if raw.config.kind == "array":
        raw = _with_array_tables(raw) if tested else raw
    else:
        raw = with_tests(raw, test, table(config.sample), table(config.answers))
    return raw if tested else replace(raw, test=None, answers=None)


def _file_names(folder: Path, column: str) -> pa.Table:
    """Make a table with a row for each file in a folder, which holds the file's name without its suffix."""
    if names := [name.rpartition(".")[0] for name in side_files(folder)]:
        return from_columns({column: dict.fromkeys(names)})
    raise InputError(f"{folder} is a folder with no images, arrays, sounds or texts; name a table")


def _with_array_tables(raw: RawTask) -> RawTask:
    """Add the sample and the answers of a task with arrays. Either may have a line for each cell."""
    test, tables, cells = raw.test, {}, {}
    for role in ("sample", "answers"):
        if not (name := getattr(raw.config, role)):
            continue
        path, id = locate(raw.folder, name), id_name(raw, raw.config.target)
        if test is not None and path.is_file():
            id = id or test.column_names[0]
            lines = CellLines(path, open_table, frozenset(trimmed(test[id]).drop_null().to_pylist()))
            if shapes := lines.shapes:
                cells[role] = lines
                tables[role] = from_columns({id: shapes, raw.config.target[0]: [None] * len(shapes)})
                continue
        tables[role] = open_table(path)
    raw = with_tests(raw, test, tables.get("sample"), tables.get("answers"))
    raw = replace(raw, sample_cells=cells.get("sample"), answer_cells=cells.get("answers"))
    return raw if raw.answer_cells else with_answer_table(raw)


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
