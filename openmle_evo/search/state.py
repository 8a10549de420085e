"""A run in memory. It is rebuilt from the journal, and changes only by what is committed there."""

from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any

from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.move import Answer, MoveRecord
from openmle_evo.records.node import FAILURES, Node, Program
from openmle_evo.search import static_checks
from openmle_evo.search.bandit import ProposerStats
from openmle_evo.strategies.choose import choose
from openmle_gym.predictions.arrays import Predictions, pack, unpack
from openmle_gym.task import Task

if TYPE_CHECKING:
    from openmle_evo.search.fold_runner import Candidate, CandidateResult

PLAN = 400


class SearchState:
    def __init__(self, journal: Journal, task: Task) -> None:
        self.journal = journal
        self.settings = settings = journal.settings
        self.population = Population(task)
        self.strategy = choose(settings, self.population)
        self.arms: dict[str, ProposerStats] = defaultdict(ProposerStats)
        self.digests: dict[str, int] = {}
        """The node that ran each program, or is running it."""
        self.cancelled: dict[str, Node] = {}
        """By digest: programs that were paid for and never judged."""
        self.sandbox_seconds = 0.0
        self.last_move = journal.last_move()
        self.predictions = {id: unpack(packed) for id, packed in journal.predictions().items()}
        """The elite's and the ensemble's, and with `history` the past incumbents'."""
        self._history: set[int] = set()
        answers = deque(journal.answers())
        for count, node in enumerate(journal.nodes(), 1):
            self._take_in(node)
            while answers and answers[0].after == count:
                self.strategy.hear(answers.popleft())

    def seen(self, code: str) -> bool:
        return static_checks.inspect(code).digest in self.digests

    def issue(self, ticket: MoveRecord) -> MoveRecord:
        """Give the move the next id, and journal it."""
        self.last_move += 1
        ticket = ticket.model_copy(update={"id": self.last_move})
        self.journal.add_move(ticket)
        return ticket

    def conclude(
        self,
        ticket: MoveRecord,
        program: Program,
        entry: "Candidate | None",
        finish: "CandidateResult",
        **fields: Any,
    ) -> Node:
        """Make the node that a move has ended in. `fields` are further ones of the node's."""
        population = self.population
        # A move that sees only code may build on programs that failed, over which there is no gain.
        baseless = ticket.sees == "code" and any(population.nodes[p].score is None for p in ticket.parents)
        node = Node(
            id=ticket.id,
            operator=ticket.operator,
            parents=ticket.parents,
            proposer=ticket.proposer,
            status=finish.status,
            score=finish.score,
            gain=None if finish.score is None or baseless else population.gain(finish.score, ticket.parents),
            family=entry.syntax.family if entry else "",
            plan=program.plan[:PLAN].encode(errors="replace").decode(),
            signature=static_checks.signature(finish.status, finish.log) if finish.status in FAILURES else "",
            decisions=program.decisions,
            digest=entry.syntax.digest if entry else "",
            seconds=entry.seconds if entry else 0.0,
            tokens=sum(self.journal.spent(ticket.id)[:2]),
            chance=program.chance,
            chain=ticket.chain,
            **fields,
        )
        self.commit(node, program.code, finish.log, finish.predictions)
        return node

    def commit(self, node: Node, code: str, log: str, predictions: Predictions | None) -> None:
        self._take_in(node)
        kept = {member.id for member in self.population.elite()} | self._history
        packed = b""
        if predictions is not None and node.id in kept:
            kept |= set(result.members if (result := self.journal.result) else ())
            packed = pack(predictions)
            self.predictions[node.id] = predictions
            for id in self.predictions.keys() - kept:
                del self.predictions[id]
        self.journal.add_node(node, code, log, packed, kept)

    def hear(self, answer: Answer) -> None:
        self.journal.add_answer(answer)
        self.strategy.hear(answer)

    def _take_in(self, node: Node) -> None:
        self.population.add(node)
        if self.settings.history and node is self.population.incumbent:
            self._history.add(node.id)
        self.strategy.tell(node)
        self.sandbox_seconds += node.seconds
        if node.status == "cancelled":
            self.cancelled[node.digest] = node
            return
        if node.digest and node.status != "duplicate":  # What it repeats may itself not have finished.
            self.cancelled.pop(node.digest, None)
            self.digests.setdefault(node.digest, node.id)
        self.arms[node.proposer].credit(node, node is self.population.incumbent, self.settings.timed)
