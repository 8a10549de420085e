"""Turn runs into training examples: the moves worth imitating, as a search's prompts and replies."""

import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from openmle_evo.journal import Journal
from openmle_evo.prompts.compose import compose, gives
from openmle_evo.prompts.render import Templates, render
from openmle_evo.records.context import Context, Parent
from openmle_evo.records.node import FAILURES, Node, Program
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_gym.system.logs import logger
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import RolloutSettings, TraceSettings
from openmle_rl.tasks import by_fingerprint, of_run, runs_named

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

DRAFTS = 4
DEBUG_SHARE = 0.17
FEW = 8
"""So many examples of an operator are never too many."""
FEWEST_TO_SPLIT = 4

Example = dict[str, Any]


@dataclass(frozen=True)
class Trace:
    """One move worth imitating: its context, and the reply that gives its program."""

    run: Path
    fingerprint: str
    context: Context
    node: Node
    code: str
    reply: str
    reasoning: str = ""
    injected: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        parents = sorted(parent.node.digest for parent in self.context.parents)
        return (self.fingerprint, self.context.operator, self.node.digest, *parents)


@dataclass
class Traces:
    """The traces kept from some runs, and counts of the nodes that were dropped."""

    kept: list[Trace] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """Nodes, by reason."""
    sketches: dict[str, Sketch] = field(default_factory=dict)
    """By fingerprint."""

    @classmethod
    def gather(cls, folders: Sequence[Path], excluded: Sequence[Sketch] = ()) -> "Traces":
        """Collect the good moves of runs, but not of `excluded` tasks, which are kept for evaluation."""
        traces = cls()
        by_task = []
        named = (run for folder in folders for run in runs_named(folder) or runs_in([folder]))
        for fingerprint, runs in by_fingerprint(named).items():
            traces.sketches[fingerprint] = sketch = Sketch.of_run(runs[0])
            if sketch.shares_data(*excluded):
                for run in runs:
                    with Journal.read(run) as journal:
                        traces.dropped["evaluation task"] += sum(1 for _ in journal.nodes())
            else:
                by_task.append(traces._of_task(fingerprint, runs))
        # Turn by turn, so that what balancing cuts is spread over the tasks.
        traces._balance([trace for turn in zip_longest(*by_task) for trace in turn if trace])
        if not traces.kept:
            raise InputError(
                f"These runs hold no usable traces ({traces._reasons() or 'they have no nodes'}). "
                "Search for longer, on tasks that are not excluded, or with a proposer whose programs work."
            )
        return traces

    def examples(self, templates: Templates, settings: TraceSettings) -> list[Example]:
        """Inject bugs if the settings ask for it, and then return the training examples."""
        if settings.inject:
            self.inject(settings)
        return self.rows(templates, settings.reasoning, settings.validation)

    def inject(self, settings: RolloutSettings) -> None:
        """Bring Debug up to its share, by injecting bugs into working programs and running them."""
        others = [trace for trace in self.kept if trace.context.operator != "debug"]
        wanted = round(len(others) * DEBUG_SHARE / (1 - DEBUG_SHARE)) - (len(self.kept) - len(others))
        working = [trace for trace in others if trace.node.score is not None]
        to_break: dict[Path, list[Trace]] = defaultdict(list)
        for trace in Random(settings.seed).sample(working, max(0, min(wanted, len(working)))):
            to_break[trace.run].append(trace)
        if not to_break:
            return
        try:
            tasks = [of_run(run) for run in to_break]
            with (
                tempfile.TemporaryDirectory() as folder,
                RolloutWorkers(tasks, Path(folder), settings) as workers,
            ):
                for task, traces in zip(tasks, to_break.values(), strict=True):
                    with workers.task_pool(task) as pool:
                        self.kept += filter(
                            None, workers.together([_repair(pool, trace, settings.seed) for trace in traces])
                        )
        except InputError as error:
            logger.info(f"No faults were injected, since they cannot be run: {error}")

    def rows(self, templates: Templates, reasoning: bool, validation: float) -> list[Example]:
        """Render the traces in TRL's prompt-completion form. Tasks that share data lie in one split."""
        held_out = self._held_out(validation)
        return [
            {
                "prompt": render(trace.context, templates),
                "completion": [
                    {"role": "assistant", "content": trace.reply}
                    | ({"reasoning_content": trace.reasoning} if reasoning else {})
                ],
                "operator": trace.context.operator,
                "status": trace.node.status,
                "injected": trace.injected,
                "split": "validation" if trace.fingerprint in held_out else "train",
                "task": trace.context.brief.task.name,
                "fingerprint": trace.fingerprint,
                "sketch": self.sketches[trace.fingerprint].model_dump(mode="json"),
                "run": str(trace.run.absolute()),
                "node": trace.node.id,
            }
            for trace in self.kept
        ]

    def account(self) -> str:
        """Say how many traces were kept, by operator, and why nodes were dropped."""
        counts = Counter(f"{trace.context.operator}{' (injected)' * trace.injected}" for trace in self.kept)
        kept = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
        return f"Kept {len(self.kept)}: {kept}.\nDropped {self.dropped.total()}: {self._reasons() or 'none'}."

    def _held_out(self, share: float) -> set[str]:
        """The fingerprints of the validation split."""
        groups: list[list[Sketch]] = []
        for fingerprint in sorted({trace.fingerprint for trace in self.kept}):
            sketch = self.sketches[fingerprint]
            alike = [group for group in groups if sketch.shares_data(*group)]
            groups = [group for group in groups if group not in alike] + [
                [sketch, *(one for group in alike for one in group)]
            ]
        count = max(1, int(share * len(groups))) if share and len(groups) >= FEWEST_TO_SPLIT else 0
        return {sketch.fingerprint for group in groups[:count] for sketch in group}

    def _reasons(self) -> str:
        return ", ".join(f"{count} {reason}" for reason, count in (+self.dropped).most_common())

    def _of_task(self, fingerprint: str, runs: Sequence[Path]) -> list[Trace]:
        """Select one task's traces. A move and its Debug chain count together, by the chain's end."""
        chains = {}
        for run in runs:
            with Journal.read(run) as journal:
                nodes, task = {node.id: node for node in journal.nodes()}, journal.task
                chains[run] = (
                    nodes,
                    [_chain(node, nodes) for node in nodes.values() if node.score is not None],
                )
        drafts = {
            task.fitness(chain[0].score or 0): chain
            for _, found in chains.values()
            for chain in found
            if not chain[-1].parents
        }
        best = [drafts[fitness] for fitness in sorted(drafts)[-DRAFTS:]]
        traces: dict[tuple[str, ...], Trace] = {}
        for run, (nodes, found) in chains.items():
            good = {
                n.id
                for chain in found
                if (chain[0].gain or 0) > 0 or any(chain is b for b in best)
                for n in chain
            }
            with Journal.read(run) as journal:
                for node in nodes.values():
                    if node.id not in good:
                        self.dropped[_why_not(node)] += 1
                    elif not (trace := _trace(journal, fingerprint, node)):
                        self.dropped["not expressible as a reply"] += 1
                    elif traces.setdefault(trace.identity, trace) is not trace:
                        self.dropped["duplicate"] += 1
        return list(traces.values())

    def _balance(self, traces: Sequence[Trace]) -> None:
        """Keep no operator's traces beyond twice as many as the median operator has."""
        counts = Counter(trace.context.operator for trace in traces)
        room = dict.fromkeys(counts, max(FEW, 2 * statistics.median_high(counts.values() or [0])))
        for trace in traces:
            room[trace.context.operator] -= 1
            if room[trace.context.operator] >= 0:
                self.kept.append(trace)
            else:
                self.dropped["over its operator's share"] += 1


async def _repair(pool: "TaskPool", trace: Trace, seed: int) -> Trace | None:
    """The Debug move that turns a broken copy of the trace's program back into it."""
    found = await pool.inject_bug(
        Program(code=trace.code, plan=trace.node.plan), Random(f"{seed} {trace.identity}")
    )
    if not found:
        return None
    node, repair = found
    # An injected bug adds no data to a program, so a private run's prompt may show what the reply repairs.
    shown = node.model_copy(update={"shareable": trace.node.shareable})
    parent = Parent(node=shown, code=pool.journal.code(node.id), log=pool.journal.log(node.id))
    context = Context(id=node.id + 1, brief=trace.context.brief, operator="debug", parents=(parent,))
    reply = compose(repair, context)
    return replace(trace, context=context, reply=reply, reasoning="", injected=True) if reply else None


def _chain(end: Node, nodes: dict[int, Node]) -> list[Node]:
    """From a working node back to the move that its repairs began with."""
    chain = [end]
    while chain[-1].operator == "debug":
        chain.append(nodes[chain[-1].parents[0]])
    return chain


def _why_not(node: Node) -> str:
    if node.score is None:
        return "failed" if node.status in FAILURES else node.status.replace("_", " ")
    return "weaker or tied draft" if node.operator == "draft" else "no gain"


def _trace(journal: Journal, fingerprint: str, node: Node) -> Trace | None:
    """Make a node's trace, with the model's own reply or else one written from the program."""
    record, program = journal.move(node.id), journal.program(node.id)
    context = journal.context(record)
    if context.brief.private and not node.shareable:  # Its prompt would withhold the parents that it edits.
        return None
    calls = reversed(journal.calls(record.redo or node.id))
    call = next((call for call in calls if gives(call.reply, context, program.code)), None)
    reply = call.reply.strip() if call else compose(program, context)
    reasoning = call.reasoning.strip() if call else ""
    return (
        Trace(journal.folder, fingerprint, context, node, program.code, reply, reasoning) if reply else None
    )
