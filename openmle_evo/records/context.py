"""The `Proposer` protocol, and the context that a proposer gets with each move."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from pydantic import Field

from openmle_evo.records.node import Node, Operator, Program, Question
from openmle_gym.record import Record
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.task import Task


class CpuWorkers(Record):
    """What a stage gets if its code cannot use a GPU, where only some workers have one."""

    cores: int
    memory: int


class Brief(Record):
    """What holds for the whole run: the task, a preview of its data, and the sandbox.

    `notes` are advice distilled from runs on other data.
    """

    task: Task
    preview: str
    environment: Environment
    limits: Limits
    folds: int
    notes: tuple[str, ...] = ()
    goal: str = ""
    """The user's advice."""
    private: bool = False
    """Whether prompts must hold no cell of the data."""
    cpu_workers: CpuWorkers | None = None
    """If there are such, `environment` and `limits` describe the workers with a GPU."""
    final_seconds: float | None = None
    """About the most that a final fit is told."""


class Parent(Record):
    """A node that a move builds on, with its code and log."""

    node: Node
    code: str
    log: str
    errors: str = ""
    """Where its out-of-fold errors lie, as aggregates."""

    def unseen(self) -> "Parent":
        """Return a copy without the score, log or anything else that came of running it."""
        written = self.node.model_dump(include={"id", "operator", "parents", "family", "plan", "shareable"})
        return Parent(node=Node(**written, status="unseen"), code=self.code, log="")


class FamilyStats(Record):
    """How one family has fared: its nodes, its failures and its best score."""

    name: str
    tried: int
    failed: int
    best: float | None


class Board(Record):
    """A bounded summary of the whole run, cut down to what the operator is shown."""

    nodes: int = 0
    incumbent: Node | None = None
    since_gain: int = 0
    """Nodes finished since the incumbent."""
    families: tuple[FamilyStats, ...] = ()
    errors: dict[str, int] = Field(default_factory=dict)
    """The commonest error signatures, with their counts."""
    notebook: dict[int, str] = Field(default_factory=dict)
    """The notes that earlier moves left, by node."""
    running: tuple[str, ...] = ()
    """What the other moves under way are trying."""


class Context(Record):
    """All that a proposer may know for one move, frozen when the move was made.

    `id` is the id of the node that the move will become.
    """

    id: int
    brief: Brief
    operator: Operator
    parents: tuple[Parent, ...] = ()
    cards: tuple[Node, ...] = ()
    """Ancestors and siblings; for Debug, earlier equal failures and the nodes that repaired them."""
    board: Board = Board()
    drafts: int = 0
    """How many drafts this proposer was asked for before this move."""
    seconds_left: float | None = None
    seed: int = 0
    question: Question | None = None
    """Set for a consultation, which asks for text and becomes no node."""
    critique: str = ""
    lessons: tuple[str, ...] = ()
    forecast: bool = False
    """Whether to state the chance of beating the parent."""


class Traits(Record):
    """How the search treats a proposer, declared as its `traits` attribute. These are the defaults."""

    costs_tokens: bool = False
    """It pays a language model for its answers."""
    instant: bool = False
    """It answers at once and makes no typos: no first try on a sample, and no node for a duplicate."""
    sees_data: bool = True
    """Its programs may quote cells of the data, so a private run shows them to no model."""
    max_share: float | None = None
    """The largest share of the nodes that it gets. A proposer with one cannot carry a search alone."""
    repairable: bool = True
    """Its failed programs are worth a Debug."""
    when_idle: bool = False
    """It only drafts, and only while workers wait for a model. It must have a `max_share`."""


class Proposer(Protocol):
    """Turns moves into programs. The same context gives the same program, as far as the proposer can."""

    name: str

    @property
    def concurrency(self) -> int:
        """How many moves it can work on at once. It is read before each move."""

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        """Whether it can take this move. While parents are chosen, it is asked about each alone."""

    async def propose(self, context: Context) -> Program:
        """Write a program. If no answer can be had, raise `InfrastructureError`: no node is made."""


@runtime_checkable
class Consultant(Protocol):
    """A proposer that can also write critiques, lessons and votes, as the refinement strategies need."""

    async def consult(self, context: Context) -> str:
        """Answer `context.question`, or return an empty string. Raises as `propose` does."""


@runtime_checkable
class Starter(Protocol):
    """A proposer with programs that run before any other. `context.drafts` numbers the one asked for."""

    first_programs: Sequence[str]


def traits_of(proposer: Proposer) -> Traits:
    declared = getattr(proposer, "traits", None)
    return declared if isinstance(declared, Traits) else Traits()
