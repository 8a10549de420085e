"""The options that describe a task, shared by every command that takes one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from openmle_gym.source import Source

Command = TypeVar("Command", bound=Callable[..., Any])
FILE: dict[str, Any] = {"type": click.Path(path_type=Path), "metavar": "FILE"}
OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"metavar": "COL", "multiple": True, "help": "The column to predict. Repeat it for several."},
    "test": FILE | {"help": "A table of rows to predict."},
    "id": {"metavar": "COL", "help": "The column that names each row."},
    "metric": {
        "metavar": "NAME",
        "help": "auc, logloss, accuracy, f1, qwk, rmse, mae, smape, ... or your own as FILE.py:FUNCTION.",
    },
    "positive": {"metavar": "CLASS", "help": "The positive class, which f1 and probabilities are about."},
    "direction": {
        "type": click.Choice(["maximize", "minimize"]),
        "help": "Which way your own metric improves.",
    },
    "form": {
        "type": click.Choice(["probability", "label", "number"]),
        "help": "What your own metric is given to score.",
    },
    "kind": {
        "type": click.Choice(["binary", "multiclass", "multilabel", "regression", "string"]),
        "help": "The kind of task, if the one inferred is wrong.",
    },
    "group": {"metavar": "COL", "help": "Keep rows that share this column's value in one fold."},
    "time": {"metavar": "COL", "help": "Train only on earlier rows by this column; `none` for never."},
    "series": {
        "metavar": "COL",
        "multiple": True,
        "help": "Forecast the series that this column tells apart. Needs --time. Repeatable.",
    },
    "horizon": {"type": int, "metavar": "N", "help": "Steps ahead to forecast, if not as the test rows."},
    "weight": {
        "metavar": "COL",
        "help": "The column of sample weights, for fits and scores.",
    },
    "drop": {"metavar": "COL", "multiple": True, "help": "Keep a column from the programs. Repeatable."},
    "sample": FILE | {"help": "A sample submission to follow."},
    "answers": FILE | {"help": "The test rows' labels, scored only after a search has ended."},
    "leaderboard": FILE | {"help": "A table with a score column, for rank and medal."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark, where 1,234 is ambiguous."},
    "dates": {
        "type": click.Choice(["dmy", "mdy"]),
        "help": "Day or month first, where 01/02/2024 is ambiguous.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet to read from an Excel file."},
}


def source_options(command: Command) -> Command:
    for name, settings in reversed(OPTIONS.items()):
        command = click.option(f"--{name}", **settings)(command)
    return command


def source(task: str, options: dict[str, Any]) -> "Source":
    """Describe a task, and remove from `options` those that `source_options` added."""
    from openmle_gym.source import Source
    from openmle_gym.system.config import read

    return read(Source, {name: options.pop(name, None) for name in OPTIONS} | {"task": task})
