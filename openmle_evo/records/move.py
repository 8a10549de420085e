"""A move is a strategy's request for a program. These are the move, its stored form, and an answer."""

from typing import Literal

from openmle_evo.records.context import Board
from openmle_evo.records.node import Operator, Question
from openmle_gym.record import Record


class Move(Record):
    """A request for a program from an operator and its parents.

    With a `question` it is a consultation: a request for text about the parents, which `operator` will use.
    """

    operator: Operator
    parents: tuple[int, ...] = ()
    question: Question | None = None
    sees: Literal["code", "results", "memory"] = "memory"
    """What the proposer is shown: the parents' code; also their results; or also the cards and board."""
    critique: str = ""
    lessons: tuple[str, ...] = ()
    chain: int = 0
    """The refinement chain that made this move. It comes back on the node or the answer."""


class MoveRecord(Move):
    """A move as the journal stores it: its context, with the brief and the nodes given by their ids."""

    id: int
    proposer: str
    brief: int
    cards: tuple[int, ...] = ()
    board: Board = Board()
    errors: tuple[str, ...] = ()
    """For each parent, where its errors lie."""
    drafts: int = 0
    seconds_left: float | None = None
    seed: int = 0
    forecast: bool = False
    redo: int | None = None
    """A cancelled node whose program is to be run again, in place of asking for a new one."""


class Answer(Record):
    """The text that a consultation gave. `after` counts the nodes finished by then, to order a replay."""

    id: int
    question: Question
    chain: int
    text: str
    tokens: int
    after: int
