"""`TaskConfig`, the content of a task.toml, and `RawTask`, the tables that every importer returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pydantic import Field

from openmle_gym.metrics.builtin import Metric
from openmle_gym.record import Record
from openmle_gym.source import Names, TaskOptions
from openmle_gym.system.config import read_toml, validated
from openmle_gym.tables.cell_lines import CellLines
from openmle_gym.tables.expansions import Expansion


class FileColumn(Record):
    """Where each row's file is: a path in the task's folder, in which {COLUMN} stands for the row's cell."""

    train: str
    test: str | None = None


class TaskConfig(TaskOptions):
    """The content of a task.toml. Paths are relative to the task's folder, and may lead into an archive."""

    name: str = ""
    description: str = ""
    credit: str = ""
    train: str = "train.csv"
    test: str | None = None
    sample: str | None = None
    answers: str | None = None
    leaderboard: str | None = None
    features: Names = ()
    """The only columns that programs get, if not all."""
    files: dict[str, FileColumn] = Field(default_factory=dict)
    extras: Names = ()
    """Files that every program gets. Tables among them that are keyed by id get aliases for the ids."""
    training_only: Names = ()
    """Columns that programs get for their training rows alone."""
    unscored: str | None = None
    """The answer that marks a test row as not scored."""
    weights: Names = ()
    hook: str | None = None
    """For an MLE-bench competition whose labels are not a table: the function that makes the tables."""


@dataclass(frozen=True)
class RawTask:
    """A task's tables as they were saved: every cell is text, or null where it was empty."""

    config: TaskConfig
    folder: Path
    train: pa.Table
    test: pa.Table | None = None
    sample: pa.Table | None = None
    answers: pa.Table | None = None
    header: tuple[str, ...] = ()
    """The sample's own spelling of its columns; the tables above all have the training table's."""
    sample_cells: CellLines | None = None
    answer_cells: CellLines | None = None
    """The sample and the answers, if they have a line for each cell. The tables then list their rows."""
    grader: Metric | None = None
    """A custom metric, if the task has one."""
    competition: str | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    """The copy of each side file, once they are attached."""
    expansions: tuple[Expansion, ...] = ()
    """Those that were applied to the tables."""
    originals: tuple[Path, ...] = ()
    """The user's own files and folders, which a sandbox must keep out of reach."""
    notes: tuple[str, ...] = ()


def read_config(path: Path) -> TaskConfig:
    return validated(TaskConfig, read_toml(path), path)
