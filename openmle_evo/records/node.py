"""A node is one finished attempt: a move, the program that it gave, and how that scored."""

from typing import Literal

from pydantic import JsonValue

from openmle_gym.record import Record
from openmle_gym.sandbox.base import Status
from openmle_gym.staged.times import StageTimes

Operator = Literal["draft", "improve", "debug", "crossover"]
NodeStatus = Literal[Status, "no_program", "duplicate", "stopped", "skipped", "cancelled", "unseen"]
"""No journalled node is `unseen`: that is how a parent looks to a move that may see only its code."""
Question = Literal["critique", "lesson", "vote"]
Decisions = dict[str, JsonValue]
"""A recipe: the value chosen for each design decision, by name."""

FAILURES: frozenset[NodeStatus] = frozenset(
    {"error", "timeout", "out_of_memory", "no_submission", "invalid_submission"}
)
"""The statuses of a program that was at fault, which a Debug may repair."""


class Program(Record):
    """A proposer's answer to a move. With no usable program, `code` is empty and `plan` says why."""

    code: str
    plan: str = ""
    decisions: Decisions | None = None
    chance: float | None = None
    """The chance of beating the parent, as the proposer stated it when asked."""
    family: str = ""
    """Its family, if that is not to be read from its code."""
    note: str = ""
    """What the proposer adds to the run's notebook."""
    dropped_notes: tuple[int, ...] = ()
    """The notes that it strikes out, by their nodes."""
    passed: bool = False
    """It chose to write no program."""


class Node(Record):
    """One finished attempt. It stays in memory, and is also the card that later moves are shown.

    Its code and log are in the journal. `score` is in the metric's own units, and only a node that ran on
    every fold has one.
    """

    id: int
    operator: Operator
    parents: tuple[int, ...] = ()
    proposer: str = ""
    status: NodeStatus
    score: float | None = None
    gain: float | None = None
    """Its fitness less that of its best working parent. A repair's is against the failed move's parents."""
    family: str = ""
    plan: str = ""
    note: str = ""
    dropped_notes: tuple[int, ...] = ()
    signature: str = ""
    """The error, with what varies between equal failures taken out."""
    decisions: Decisions | None = None
    digest: str = ""
    """Equal for programs that differ only in comments and layout."""
    seconds: float = 0.0
    """Sandbox time over all its executions."""
    times: StageTimes = StageTimes()
    """`seconds`, by stage."""
    per_fold: StageTimes = StageTimes()
    """What fitting and predicting one fold took on average, if it has a score."""
    tool_seconds: float = 0.0
    """Sandbox time of the model's tool calls in its move. It is not in `seconds`."""
    fold_scores: tuple[float | None, ...] = ()
    """For each fold that it finished. None where the metric has no value on that fold's rows."""
    scalable: bool = False
    """Its fits took about as long as they were told, so it may gain from more time."""
    tokens: int = 0
    finished: float = 0.0
    """Seconds into the run."""
    chance: float | None = None
    chain: int = 0
    shareable: bool = False
    """In a private run: a model may see its code and plan, as no proposer that sees data had a part in it."""

    @property
    def sandbox_seconds(self) -> float:
        """All the sandbox time that it cost."""
        return self.seconds + self.tool_seconds
