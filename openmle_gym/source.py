"""The user's options for a task. They are journalled, so that a resumed run can load the task again."""

import os
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from openmle_gym.record import Record
from openmle_gym.task import Form, Kind

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Real) else value)]
AbsolutePath = Annotated[Path, AfterValidator(Path.absolute)]


class TaskOptions(Record):
    """The options that the command line and a task.toml share. What is left out is inferred."""

    target: Names = ()
    id: str | None = None
    metric: str | None = None
    """A metric's name, or FILE.py:FUNCTION."""
    direction: Literal["maximize", "minimize"] | None = None
    form: Form | None = None
    kind: Kind | None = None
    group: str | None = None
    time: str | None = None
    series: Names = ()
    """The columns that tell time series apart."""
    horizon: PositiveInt | None = None
    """How many steps ahead series are forecast."""
    weight: str | None = None
    """The column of sample weights."""
    positive: Label | None = None
    """The positive class, which F1 and average precision are about."""
    drop: Names = ()
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    reading_version: Literal[1, 2, 3] = 3
    """The rules by which tables are read. A stored run keeps those that it began with, and so its data."""


class Source(TaskOptions):
    """Where a task is, with the user's options for it. `load` takes one."""

    task: str
    """A built-in name, a folder, an archive or a table."""
    test: AbsolutePath | None = None
    sample: AbsolutePath | None = None
    answers: AbsolutePath | None = None
    leaderboard: AbsolutePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _stored_version(cls, values: Any, info: ValidationInfo) -> Any:
        """Read a stored source that has no `reading_version` as version 1."""
        return {"reading_version": 1} | values if info.mode == "json" else values

    @field_validator("task")
    @classmethod
    def _absolute_task(cls, task: str, info: ValidationInfo) -> str:
        # Read back from a journal, a built-in name stays one even if a folder of that name has appeared.
        typed = info.mode == "python" and task and os.path.exists(task)  # noqa: PTH110
        return str(Path(task).absolute()) if typed else task

    @field_validator("metric")
    @classmethod
    def _absolute_metric(cls, metric: str | None) -> str | None:
        return str(Path(metric).absolute()) if metric and ".py" in metric else metric


class TrainingSource(Source):
    """A task's labelled rows alone: its test rows and their answers need not be there."""
