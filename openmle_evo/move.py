"""What a strategy asks for, and how the journal keeps the asking."""

from openmle_evo.context import Board
from openmle_evo.node import Operator
from openmle_gym.record import Record


class Move(Record):
    operator: Operator
    parents: tuple[int, ...] = ()


class Ticket(Move):
    """A move's context with the brief and the nodes, which never change, given by their ids."""

    id: int
    proposer: str
    brief: int
    cards: tuple[int, ...] = ()
    board: Board = Board()
    drafts: int = 0
    seconds_left: float | None = None
    seed: int = 0
    redo: int | None = None
    """A cancelled node whose program is to be run again, in place of asking for a new one."""
