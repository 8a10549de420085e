"""Write any task out as a folder with a task.toml, for the user to edit and share."""

import glob
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import tomli_w

from openmle_gym.errors import InputError
from openmle_gym.loading.build import assemble
from openmle_gym.loading.ids.id_column import id_name
from openmle_gym.loading.load import read_raw
from openmle_gym.loading.targets import target_names
from openmle_gym.metrics.custom import MetricFunction, PackageGrader
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.tables.io import TEXT, to_csv, with_column
from openmle_gym.task_config import FileColumn, RawTask

TABLES = {
    "train": "train.csv",
    "test": "test.csv",
    "sample": "sample_submission.csv",
    "answers": "answers.csv",
}


def scaffold(source: Source, out: Path) -> None:
    """Write the task to `out`, atomically. The folder must be new or empty."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already holds something; name a new folder")
    raw = read_raw(source)
    dataset = assemble(raw)
    config, task, metric = raw.config, dataset.task, dataset.metric
    if isinstance(metric.function, PackageGrader):
        raise InputError("a task.toml cannot name a package's grader; choose a metric with --metric")
    targets = target_names(raw)
    own = isinstance(metric.function, MetricFunction)
    settled = {
        **{role: None if getattr(raw, role) is None else file for role, file in TABLES.items()},
        "target": targets,
        "id": id_name(raw, targets),
        "kind": task.kind if len(targets) == len(task.targets) else None,
        "metric": f"metric.py:{metric.name}" if own else metric.name,
        "files": {name: FileColumn(train=f"files/{{{name}}}") for name in config.files},
        "extras": tuple(map(glob.escape, config.extras)),
        "leaderboard": config.leaderboard and "leaderboard.csv",
        "description": "",
        "hook": None,
        "sheet": None,
    }
    answer_files = _answer_files(raw, targets[0]) if task.array else {}
    raw = _naming(raw, targets[0], answer_files)
    settings = {"train": TABLES["train"]} | config.model_copy(update=settled).model_dump(
        exclude_defaults=True
    )
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(out.resolve()) as folder:
            folder.mkdir()
            (folder / "task.toml").write_text(tomli_w.dumps(settings), "utf-8")
            (folder / "description.md").write_text(config.description, "utf-8")
            for role, file in TABLES.items():
                if (table := getattr(raw, role)) is None:
                    continue
                if cells := {"sample": raw.sample_cells, "answers": raw.answer_cells}.get(role):
                    table = cells.filled(cells.values())
                elif role == "sample":
                    table = table.rename_columns(raw.header)
                with (folder / file).open("wb") as sink:
                    to_csv(table, sink)
            if own:
                (folder / "metric.py").write_text(metric.source, "utf-8")
            copies = {
                key if key in config.extras else f"files/{key}": path for key, path in raw.files.items()
            }
            copies |= {name: Path(path) for path, name in answer_files.items()}
            if config.leaderboard:
                copies["leaderboard.csv"] = raw.folder / config.leaderboard
            for file, original in copies.items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(original, folder / file)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error


def _answer_files(raw: RawTask, target: str) -> dict[str, str]:
    """Give each file that is a test row's answer a path in the new folder."""
    tables = (table for table in (raw.test, raw.answers) if table and target in table.column_names)
    paths = (path for table in tables for path in table[target].drop_null().to_pylist())
    return {path: f"answers/{number}{Path(path).suffix}" for number, path in enumerate(paths)}


def _naming(raw: RawTask, target: str, paths: dict[str, str]) -> RawTask:
    """Replace the paths of the test rows' answers."""

    def renamed(table: pa.Table | None) -> pa.Table | None:
        if not paths or table is None or target not in table.column_names:
            return table
        return with_column(table, target, pa.array(map(paths.get, table[target].to_pylist()), TEXT))

    return replace(raw, test=renamed(raw.test), answers=renamed(raw.answers))
