"""The keywords that describe a task's tables, for the Python API and the Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from openmle_gym.source import Source
from openmle_gym.system.config import given, validated
from openmle_gym.tables.frames import Save, Table, path_of
from openmle_gym.task import Form, Kind

OTHER_TABLES = ("test", "sample", "answers", "leaderboard")


class ReadingKeywords(TypedDict, total=False):
    decimal: Annotated[Literal[".", ","], "The decimal mark, where 1,234 is ambiguous."]
    dates: Annotated[Literal["dmy", "mdy"], "Day or month first, where 01/02/2024 is ambiguous."]
    sheet: Annotated[str, "The sheet to read from an Excel file."]


class _ColumnKeywords(TypedDict, total=False):
    target: Annotated[str | Sequence[str], "The column or columns to predict."]
    test: Annotated[Table | None, "The rows to predict."]
    id: Annotated[str, "The column that names each row."]
    positive: Annotated[str | float, "The positive class, which f1 and probabilities are about."]
    direction: Annotated[Literal["maximize", "minimize"], "Which way your own metric improves."]
    form: Annotated[Form, "What your own metric is given to score."]
    kind: Annotated[Kind, "The kind of task, if the one inferred is wrong."]
    group: Annotated[str, "Keep rows that share this column's value in one fold."]
    time: Annotated[str, "Train only on earlier rows by this column; 'none' for never."]
    series: Annotated[str | Sequence[str], "Forecast the series that these columns tell apart. Needs time."]
    horizon: Annotated[int, "How many steps ahead to forecast. Default: as far as the test rows reach."]
    weight: Annotated[str, "The column of sample weights, for fits and scores."]
    drop: Annotated[str | Sequence[str], "Columns to keep from the programs."]
    sample: Annotated[Table, "A sample submission to follow."]
    answers: Annotated[Table, "The test rows' labels, scored only after a search has ended."]
    leaderboard: Annotated[Table, "A table with a score column, for rank and medal."]


class TaskKeywords(_ColumnKeywords, ReadingKeywords, total=False):
    """The fields of `Source`, but for the task and the metric. What is left out is inferred."""


def source_of(task: Table, options: Mapping[str, Any], save: Save) -> Source:
    """Describe a task from its keywords. Any data frames among them are saved as files."""
    paths = {
        name: path_of(options[name], name, save) for name in OTHER_TABLES if options.get(name) is not None
    }
    return validated(Source, given({**options, **paths}) | {"task": path_of(task, "train", save)})
