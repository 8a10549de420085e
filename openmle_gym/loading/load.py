"""Load a task: choose an importer for what the user named, and assemble a `Dataset`."""

import difflib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.loading.build import assemble
from openmle_gym.loading.importers import builtin, classes, declared, kaggle, mlebench, package
from openmle_gym.loading.importers.listing import enclosing, entries, innermost, is_table
from openmle_gym.loading.reshaping import with_expansions, with_one_spelling, without_totals
from openmle_gym.loading.side_files import SideFileCopies, attach
from openmle_gym.metrics.custom import own_metric
from openmle_gym.source import Source
from openmle_gym.tables import parsing
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.unpacking import is_archive
from openmle_gym.task_config import RawTask, TaskConfig


def load(source: Source) -> Dataset:
    """Load a task. Raises `InputError` for whatever is wrong with the user's files or options."""
    dataset = assemble(read_raw(source))
    pa.default_memory_pool().release_unused()  # Arrow would hold on to more than the table's size again.
    return dataset


def read_raw(source: Source, rows: int | None = None) -> RawTask:
    """Import and reshape the task's tables, attach its side files, and read any custom metric.

    With `rows`, only that many training rows are kept.
    """
    try:
        raw = _import(source)
        if reshaped := raw.config.reading_version > 1:
            raw = without_totals(raw, _decimal(raw))
        raw = replace(raw, train=raw.train[:rows])
        raw = attach(with_one_spelling(raw) if reshaped else raw, source)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source.task}: {error.strerror or error}") from error
    config = raw.config
    if ".py" in (config.metric or ""):
        raw = replace(raw, grader=own_metric(config, raw.folder, confined=not source.metric))
    named = (Path(source.task), source.test, source.sample, source.answers)
    raw = replace(
        raw,
        config=config.model_copy(update={"decimal": _decimal(raw)}),
        originals=(*raw.originals, *(path for path in named if path and path.is_absolute())),
    )
    return with_expansions(raw)


def restore(dataset: Dataset) -> None:
    """Recreate, at their old paths, the copies of side files that were deleted from the cache."""
    files = dataset.files
    if not isinstance(files, SideFileCopies) or all(path.exists() for path in files.values()):
        return
    cause = "the cache was deleted, and the side files cannot be copied again"
    try:
        fresh = load(files.source).files
    except InputError as error:
        raise InputError(f"{cause}: {error}") from error
    for name, path in files.items():
        if name not in fresh or fresh[name].name != path.name:
            raise InputError(f"{cause}: those of {files.source.task} have changed")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.hardlink_to(fresh[name])


def _decimal(raw: RawTask) -> str | None:
    return raw.config.decimal or parsing.decimal_mark(raw.train)


def _import(source: Source) -> RawTask:
    """Choose the importer by what the path holds, and run it."""
    path = Path(source.task)
    if not path.is_absolute() or not path.exists():
        if source.task in builtin.names():
            return builtin.read(source)
        near = difflib.get_close_matches(source.task, builtin.names(), n=1)
        hint = f"did you mean {near[0]!r}?" if near else "`openmle task list` names those"
        raise InputError(f"{source.task} does not exist: no such file, folder or built-in task; {hint}")
    name = path.name.partition(".")[0] if path.is_file() else path.resolve().name
    if path.suffix == ".toml":
        return declared.read_folder(path, source, path.parent.name)
    if path.suffix.lower() in (".7z", ".rar"):
        raise InputError(f"{path}: only zip and tar archives are read; unpack it and name the folder")
    if is_archive(path):
        path = innermost(unpacked(path))
        inside = entries(path)
        path = inside[0] if len(inside) == 1 and is_table(inside[0]) else path
    if not path.is_dir():
        return kaggle.read_table_task(path, TaskConfig(name=name, train=path.name), source)
    for folder in (path.resolve(), innermost(path)):
        if (folder / "task.toml").is_file():
            return declared.read_folder(folder / "task.toml", source, name)
        if root := enclosing(folder, "prepared"):
            return mlebench.read(root, source, name)
        if root := enclosing(folder, "data"):
            return package.read(root, source, root.name if name in ("data", "public") else name)
    return kaggle.read(folder, source, name, mlebench.known_metric(name)) or classes.read(
        folder, source, name
    )
