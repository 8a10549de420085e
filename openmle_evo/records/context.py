"""All that a proposer may know when it is asked for a program."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from pydantic import Field

from openmle_evo.records.node import Node, Operator, Program, Question
from openmle_gym.record import Record
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.task import Task


class Brief(Record):
    """What holds for the whole run. `notes` are advice distilled from runs on other data."""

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


class Parent(Record):
    node: Node
    code: str
    log: str

    def unseen(self) -> "Parent":
        """With nothing that came of running it."""
        written = self.node.model_dump(include={"id", "operator", "parents", "family", "plan", "shareable"})
        return Parent(node=Node(**written, status="unseen"), code=self.code, log="")


class FamilyStats(Record):
    name: str
    tried: int
    failed: int
    best: float | None


class Board(Record):
    """The whole run in a bounded form, cut down to what the operator is shown."""

    nodes: int = 0
    incumbent: Node | None = None
    since_gain: int = 0
    """Nodes finished since the incumbent."""
    families: tuple[FamilyStats, ...] = ()
    errors: dict[str, int] = Field(default_factory=dict)
    """The commonest error signatures, with their counts."""


class Context(Record):
    """One move, frozen when it was asked for. `id` is the id of the node that it will become."""

    id: int
    brief: Brief
    operator: Operator
    parents: tuple[Parent, ...] = ()
    cards: tuple[Node, ...] = ()
    """Ancestors and siblings; for Debug, earlier equal failures and the nodes that mended them."""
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
    """How the search treats a proposer. One that declares no `traits` has these defaults."""

    costs_tokens: bool = False
    """It pays a language model for its answers."""
    instant: bool = False
    """It answers at once and makes no typos. An answer with nothing new then leaves no node."""
    sees_data: bool = True
    """In a private run, its programs may still quote cells, so no model is shown them."""
    max_share: float | None = None
    """The largest share of the nodes that it gets. It cannot carry a search alone."""
    repairable: bool = True
    """Its failed programs are worth a Debug."""


class Proposer(Protocol):
    """Turns moves into programs. The same context gives the same program, as far as the proposer can."""

    name: str

    @property
    def concurrency(self) -> int:
        """How many answers it may be awaited for at once. It is read before each move."""

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        """Whether it can take this move. Asked with one parent at a time while parents are chosen."""

    async def propose(self, context: Context) -> Program:
        """Raises `InfrastructureError` when no answer can be had; the move then makes no node."""


@runtime_checkable
class Consultant(Protocol):
    """A proposer that can also answer in words."""

    async def consult(self, context: Context) -> str:
        """The answer to `context.question`; empty if the proposer has none. Raises as `propose` does."""


@runtime_checkable
class Starter(Protocol):
    """A proposer with programs that run before any other. `context.drafts` numbers the one asked for."""

    first_programs: Sequence[str]


def traits_of(proposer: Proposer) -> Traits:
    declared = getattr(proposer, "traits", None)
    return declared if isinstance(declared, Traits) else Traits()
