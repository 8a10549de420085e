"""Grade a test score against a competition's leaderboard: its rank and its medal."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.tables.column_names import find
from openmle_gym.tables.io import read_table
from openmle_gym.tables.parsing import numbers, trimmed
from openmle_gym.task import Task

Medal = Literal["gold", "silver", "bronze"]


class Grade(Record):
    """A test score. `rank` and `teams` need a leaderboard; `medal` is also None if none was won."""

    score: float
    rank: int | None = None
    teams: int | None = None
    medal: Medal | None = None


@dataclass(frozen=True)
class Answers:
    """The labels of the test rows. `y_true` is for the rows at `places`, counted from the first test row."""

    places: NDArray[np.int64]
    y_true: NDArray[Any]
    leaderboard: tuple[float, ...] = ()
    sample_weight: NDArray[np.float64] | None = None
    unseen: tuple[str, ...] = ()
    """The classes that no training row has. In `y_true` they are all one more class, after the task's."""


def place(task: Task, score: float, leaderboard: Sequence[float]) -> Grade:
    """Rank a score on a leaderboard, which may be empty."""
    if not leaderboard:
        return Grade(score=score)
    # Leaderboards and MLE-bench's graders keep five decimals, and a tie wins the medal.
    rank = 1 + sum(task.fitness(round(other, 5)) > task.fitness(round(score, 5)) for other in leaderboard)
    medal = next((medal for medal, last in medal_ranks(len(leaderboard)).items() if rank <= last), None)
    return Grade(score=score, rank=rank, teams=len(leaderboard), medal=medal)


def medal_ranks(teams: int) -> dict[Medal, int]:
    """The last rank that wins each medal, by Kaggle's rules."""
    if teams < 100:
        ranks = teams // 10, teams // 5, 2 * teams // 5
    elif teams < 250:
        ranks = 10, teams // 5, 2 * teams // 5
    elif teams < 1000:
        ranks = 10 + teams // 500, 50, 100
    else:
        ranks = 10 + teams // 500, teams // 20, teams // 10
    return {"gold": max(1, ranks[0]), "silver": max(1, ranks[1]), "bronze": max(1, ranks[2])}


def read_leaderboard(path: Path) -> tuple[float, ...]:
    table = read_table(path)
    scores = numbers(trimmed(table[find("score", table.column_names, "leaderboard column")]), ".", "score")
    if scores is None:
        raise InputError(f"the scores in {path} must be numbers")
    return tuple(map(float, scores.drop_null().to_pylist()))


def mlebench_lines(submissions: Mapping[str, Path]) -> str:
    """The file that `mlebench grade` reads, from each competition's id and its submission.csv."""
    lines = (
        {"competition_id": id, "submission_path": str(path.absolute())} for id, path in submissions.items()
    )
    return "".join(json.dumps(line) + "\n" for line in lines)
