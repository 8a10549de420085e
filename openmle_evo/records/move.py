"""What a strategy asks for, and how the journal keeps the asking."""

from typing import Literal

from openmle_evo.records.context import Board
from openmle_evo.records.node import Operator, Question
from openmle_gym.record import Record


class Move(Record):
    """Asks for a program; or, with a `question`, for words about the parents, which `operator` will use."""

    operator: Operator
    parents: tuple[int, ...] = ()
    question: Question | None = None
    sees: Literal["code", "results", "memory"] = "memory"
    """The parents' code only; also how they ran; or also the run's cards and board."""
    critique: str = ""
    lessons: tuple[str, ...] = ()
    chain: int = 0
    """Which of a strategy's refinement loops asks. It comes back on the node or the answer."""


class MoveRecord(Move):
    """A move's context with the brief and the nodes, which never change, given by their ids."""

    id: int
    proposer: str
    brief: int
    cards: tuple[int, ...] = ()
    board: Board = Board()
    drafts: int = 0
    seconds_left: float | None = None
    seed: int = 0
    forecast: bool = False
    redo: int | None = None
    """A cancelled node whose program is to be run again, in place of asking for a new one."""


class Answer(Record):
    """What a consultation gave. `after` counts the nodes that had finished, so that a replay keeps order."""

    id: int
    question: Question
    chain: int
    text: str
    tokens: int
    after: int
