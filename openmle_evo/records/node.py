"""A node is one finished attempt: a move, the program it gave, and what that was worth."""

from typing import Literal

from pydantic import JsonValue

from openmle_gym.record import Record
from openmle_gym.sandbox.base import Status

Operator = Literal["draft", "improve", "debug", "crossover"]
NodeStatus = Literal[Status, "no_program", "duplicate", "stopped", "skipped", "cancelled", "unseen"]
"""No journalled node is `unseen`: that is how a parent looks to a move that may see only its code."""
Question = Literal["critique", "lesson", "vote"]
Decisions = dict[str, JsonValue]

FAILURES: frozenset[NodeStatus] = frozenset(
    {"error", "timeout", "out_of_memory", "no_submission", "invalid_submission"}
)


class Program(Record):
    """What a proposer answers. With no usable program, `code` is empty and `plan` says why."""

    code: str
    plan: str = ""
    decisions: Decisions | None = None
    chance: float | None = None
    """Of beating the parent, as the proposer stated it when asked."""
    family: str = ""
    """The method that it belongs to, if that is not to be read from its code."""


class Node(Record):
    """The summary that stays in memory, which is also the node's experience card.

    Its code and log are in the journal. `score` is in the metric's own units, and only a node that ran
    on every fold has one.
    """

    id: int
    operator: Operator
    parents: tuple[int, ...] = ()
    proposer: str = ""
    status: NodeStatus
    score: float | None = None
    gain: float | None = None
    """Fitness less that of the best working parent (for a repair: of what the failed move started from)."""
    family: str = ""
    plan: str = ""
    signature: str = ""
    """The error, with what varies between equal failures taken out."""
    decisions: Decisions | None = None
    digest: str = ""
    """Equal for programs that differ only in comments and layout."""
    seconds: float = 0.0
    """Sandbox time over all its executions."""
    tokens: int = 0
    finished: float = 0.0
    """Seconds into the run."""
    chance: float | None = None
    chain: int = 0
    shareable: bool = False
    """In a private run: its code and plan cannot quote the data, as no one who saw any had a part in them."""
