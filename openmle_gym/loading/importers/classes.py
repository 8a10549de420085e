"""Import a task that has a folder of files for each class, by itself or as train/ beside test/."""

from pathlib import Path

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.importers import declared, kaggle
from openmle_gym.loading.importers.listing import entries, innermost, open_table, side_files
from openmle_gym.loading.side_files import TYPES, column_type, suffix
from openmle_gym.source import Source
from openmle_gym.tables.archives import unpacked
from openmle_gym.tables.io import from_columns
from openmle_gym.tables.unpacking import is_archive
from openmle_gym.task_config import FileColumn, RawTask, TaskConfig

TRAINING = ("train", "training")
VALIDATION = ("val", "valid", "validation")
TESTING = ("test", "testing")


def read(folder: Path, source: Source, name: str) -> RawTask:
    roots = _parts(folder, TRAINING)
    roots = roots + _parts(folder, VALIDATION) if roots else [folder]
    found = [(root, path) for root in roots for path in side_files(root) if "/" in path]
    kind = column_type([path for _, path in found])
    found = [(root, path) for root, path in found if TYPES[suffix(path)] == kind]
    labels = [path.partition("/")[0] for _, path in found]
    if len(set(labels)) < 2:
        raise InputError(
            f"{folder} has no task.toml, no table named like train.csv, and no folder for each class"
        )
    sample_path = source.sample or kaggle.tables(folder)[0].get("sample")
    sample = open_table(folder / sample_path) if sample_path else None
    id, *outputs = ["file", "label"] if sample is None else sample.column_names
    target = outputs[0] if len(outputs) == 1 else "label"
    column = kind if kind not in (id, target) else f"{kind}_file"
    test, answers = _tests(folder, kind, sample, (id, column, target))
    config = TaskConfig(
        target=(target,), id=None if test is None else id, files={column: FileColumn(train=f"{{{column}}}")}
    )
    config = declared.overridden(declared.described(folder, config, name), source)
    train = from_columns({column: [f"{root}/{path}" for root, path in found], target: labels})
    answers = open_table(source.answers) if source.answers else answers
    return declared.with_tests(RawTask(config, folder, train, originals=(folder,)), test, sample, answers)


def _parts(folder: Path, names: tuple[str, ...]) -> list[Path]:
    found = [path for path in entries(folder) if path.name.partition(".")[0].lower() in names]
    folders = [path for path in found if path.is_dir()] or [
        unpacked(path) for path in found if is_archive(path)
    ]
    return list(map(innermost, folders))


def _tests(
    folder: Path, kind: str, sample: pa.Table | None, names: tuple[str, str, str]
) -> tuple[pa.Table | None, pa.Table | None]:
    """The test rows, and their answers if they too lie in a folder for each class."""
    id, column, target = names
    roots = _parts(folder, TESTING)
    paths = [path for root in roots[:1] for path in side_files(root) if TYPES[suffix(path)] == kind]
    if not paths:
        return None, None
    ids = paths
    if sample is not None:
        asked = set(sample.column(0).to_pylist())
        ids = [next((each for each in (Path(p).name, Path(p).stem) if each in asked), p) for p in paths]
    test = from_columns({id: ids, column: [f"{roots[0]}/{path}" for path in paths]})
    if not all("/" in path for path in paths):
        return test, None
    return test, from_columns({id: ids, target: [path.partition("/")[0] for path in paths]})
