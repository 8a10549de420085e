"""A run in memory. It is rebuilt from the journal, and changes only by what is committed there."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.move import Answer, MoveRecord
from openmle_evo.records.node import FAILURES, Node, Program
from openmle_evo.search import static_checks
from openmle_evo.search.scheduling.bandit import ProposerStats
from openmle_evo.storage.models import Models
from openmle_evo.strategies.choose import choose
from openmle_gym.predictions.arrays import Predictions, pack, unpack
from openmle_gym.staged.times import StageTimes
from openmle_gym.task import Task

if TYPE_CHECKING:
    from openmle_evo.search.fold_runner import Candidate, CandidateResult

LONGEST_PLAN = 400


class SearchState:
    """The population, the strategy and the proposers' statistics, kept in step with the journal."""

    def __init__(self, journal: Journal, task: Task) -> None:
        self.journal = journal
        self.settings = settings = journal.settings
        self.population = Population(task)
        self.strategy = choose(settings, self.population)
        self.proposer_stats: dict[str, ProposerStats] = defaultdict(ProposerStats)
        self.digests: dict[str, int] = {}
        """The node that ran each program, or is running it."""
        self.cancelled: dict[str, Node] = {}
        """Nodes by digest whose programs were paid for and never scored."""
        self.sandbox_seconds = 0.0
        self.last_move = journal.last_move()
        self.predictions = {id: unpack(packed) for id, packed in journal.predictions().items()}
        """By node: those of the elite and the ensemble, and with `history` of past incumbents."""
        self.models = Models(journal.folder)
        self._history: set[int] = set()
        answers = deque(journal.answers())
        for node in journal.nodes():
            while answers and answers[0].after == len(self.population.nodes):
                self.strategy.hear(answers.popleft())
            self._add(node)
        for answer in answers:
            self.strategy.hear(answer)

    def seen(self, code: str) -> bool:
        """Whether this program, comments and layout aside, has been tried or is running."""
        return static_checks.inspect(code).digest in self.digests

    def issue(self, move: MoveRecord) -> MoveRecord:
        """Give the move the next id, and journal it."""
        self.last_move += 1
        move = move.model_copy(update={"id": self.last_move})
        self.journal.add_move(move)
        return move

    def conclude(
        self,
        move: MoveRecord,
        program: Program,
        candidate: "Candidate | None",
        result: "CandidateResult",
        **fields: Any,
    ) -> Node:
        """Build and commit the node that a move has ended in. `fields` are further fields of the node."""
        population = self.population
        # A move that sees only code may build on programs that failed, over which there is no gain.
        baseless = move.sees == "code" and any(population.nodes[p].score is None for p in move.parents)
        times = candidate.times if candidate else StageTimes()
        node = Node(
            id=move.id,
            operator=move.operator,
            parents=move.parents,
            proposer=move.proposer,
            status=result.status,
            score=result.score,
            gain=None if result.score is None or baseless else population.gain(result.score, move.parents),
            family=candidate.syntax.family if candidate else "",
            plan=program.plan[:LONGEST_PLAN].encode(errors="replace").decode(),
            note=program.note.encode(errors="replace").decode(),
            dropped_notes=program.dropped_notes,
            signature=static_checks.signature(result.status, result.log) if result.status in FAILURES else "",
            decisions=program.decisions,
            digest=candidate.syntax.digest if candidate else "",
            seconds=times.total,
            times=times,
            per_fold=result.per_fold,
            tool_seconds=sum(turn.seconds for turn in self.journal.tool_results(move.id)),
            fold_scores=result.fold_scores,
            scalable=result.scalable,
            tokens=sum(self.journal.spent(move.id)[:2]),
            chance=program.chance,
            chain=move.chain,
            **fields,
        )
        self.commit(node, program.code, result.log, result.predictions, result.fold_logs)
        return node

    def commit(
        self, node: Node, code: str, log: str, predictions: Predictions | None, fold_logs: Sequence[str] = ()
    ) -> None:
        """Add a node in memory and to the journal, and drop predictions and models that are not needed."""
        self._add(node)
        elite = [member.id for member in self.population.elite()]
        kept = {*elite} | self._history
        packed = b""
        if predictions is not None and node.id in kept:
            kept |= set(result.members if (result := self.journal.result) else ())
            packed = pack(predictions)
            self.predictions[node.id] = predictions
            for id in self.predictions.keys() - kept:
                del self.predictions[id]
        self.journal.add_node(node, code, log, packed, kept, fold_logs)
        if self.models.finished(node.id):
            self.models.keep(
                {*elite[:1], *(result.members if (result := self.journal.result) else ())}, elite
            )

    def hear(self, answer: Answer) -> None:
        """Journal an answer, and pass it to the strategy."""
        self.journal.add_answer(answer)
        self.strategy.hear(answer)

    def _add(self, node: Node) -> None:
        self.population.add(node)
        if self.settings.history and node is self.population.incumbent:
            self._history.add(node.id)
        self.strategy.tell(node)
        self.sandbox_seconds += node.sandbox_seconds
        if node.status == "cancelled":
            self.cancelled[node.digest] = node
            return
        if node.digest and node.status != "duplicate":  # What it repeats may itself not have finished.
            self.cancelled.pop(node.digest, None)
            self.digests.setdefault(node.digest, node.id)
        self.proposer_stats[node.proposer].credit(
            node, node is self.population.incumbent, self.settings.timed
        )
