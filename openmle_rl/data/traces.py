"""Turn runs into training examples: the moves worth imitating, as a search's prompts and replies."""

import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import cycle, zip_longest
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Literal

import numpy as np

from openmle_evo.journal import Journal
from openmle_evo.prompts.compose import compose
from openmle_evo.prompts.render import Templates
from openmle_evo.proposers.hyperparameters import HyperparameterProposer
from openmle_evo.records.context import Context, Parent
from openmle_evo.records.node import FAILURES, Node, Program
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_gym.system.logs import logger
from openmle_gym.task import Task
from openmle_rl.data.trace import Example, Trace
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
NUDGE = "hyperparameter move"
REJECTED = FAILURES | {"no_program", "stopped"}

Format = Literal["sft", "pairs", "all"]
Skill = Callable[[float], float]


@dataclass
class Traces:
    """The traces kept from some runs, and counts of the nodes that were dropped."""

    settings: TraceSettings
    format: Format = "sft"
    kept: list[Trace] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """Nodes, by reason."""
    sketches: dict[str, Sketch] = field(default_factory=dict)
    """By fingerprint."""

    @classmethod
    def gather(
        cls,
        folders: Sequence[Path],
        excluded: Sequence[Sketch] = (),
        settings: TraceSettings | None = None,
        format: Format = "sft",
    ) -> "Traces":
        """Collect the moves of runs, but not of `excluded` tasks, which are kept for evaluation."""
        traces = cls(settings or TraceSettings(), format)
        by_task = []
        named = (run for folder in folders for run in runs_named(folder) or runs_in([folder]))
        for fingerprint, runs in by_fingerprint(named).items():
            sketch, skill = _data_of(runs[0])
            traces.sketches[fingerprint] = sketch
            if sketch.shares_data(*excluded):
                for run in runs:
                    with Journal.read(run) as journal:
                        traces.dropped["evaluation task"] += sum(1 for _ in journal.nodes())
            else:
                by_task.append(traces._of_task(fingerprint, runs, skill))
        # Turn by turn, so that what balancing cuts is spread over the tasks.
        traces._balance([trace for turn in zip_longest(*by_task) for trace in turn if trace])
        if not traces.kept:
            raise InputError(
                f"These runs hold no usable traces ({traces._reasons() or 'they have no nodes'}). "
                "Search for longer, on tasks that are not excluded, or with a proposer whose programs work."
            )
        return traces

    def examples(self, templates: Templates) -> list[Example]:
        """Inject bugs if the settings ask for it, and then return the training examples."""
        if self.settings.inject and self.format == "sft":
            self.inject(self.settings)
        return self.rows(templates)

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

    def rows(self, templates: Templates) -> list[Example]:
        """Render the traces in TRL's conversational forms. Tasks that share data lie in one split."""
        held_out = self._held_out()
        return [
            trace.row(templates, self.settings)
            | {
                "split": "validation" if trace.fingerprint in held_out else "train",
                "sketch": self.sketches[trace.fingerprint].model_dump(mode="json"),
            }
            for trace in self.kept
        ]

    def account(self) -> str:
        """Say how many traces were kept, by operator, why nodes were dropped, and what is held out."""
        counts = Counter(f"{trace.context.operator}{' (injected)' * trace.injected}" for trace in self.kept)
        kept = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
        held_out = self._held_out()
        unseen = [trace for trace in self.kept if trace.fingerprint in held_out]
        if unseen:
            names = sorted({trace.context.brief.task.name for trace in unseen})
            validation = f"{len(unseen)} of those kept, from {', '.join(names)}"
        elif self.settings.validation:
            validation = f"none, as that takes {FEWEST_TO_SPLIT} tasks on different data"
        else:
            validation = "none"
        return (
            f"Kept {len(self.kept)}: {kept}.\n"
            f"Dropped {self.dropped.total()}: {self._reasons() or 'none'}.\n"
            f"Validation: {validation}."
        )

    def _held_out(self) -> set[str]:
        """The fingerprints of the validation split."""
        share = self.settings.validation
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

    def _of_task(self, fingerprint: str, runs: Sequence[Path], skill: Skill | None) -> list[Trace]:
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
            good = [chain for chain in found if (chain[0].gain or 0) > 0 or any(chain is b for b in best)]
            faults = self._faults(nodes, good, skill)
            with Journal.read(run) as journal:
                for trace in self._of_run(journal, nodes, faults):
                    if traces.setdefault(trace.identity, trace) is not trace:
                        self.dropped["duplicate"] += 1
        return list(traces.values())

    def _faults(
        self, nodes: dict[int, Node], good: Sequence[list[Node]], skill: Skill | None
    ) -> dict[int, str]:
        """Say, for each node that is not worth imitating, why not."""
        floor = self.settings.min_skill
        skilled = [chain for chain in good if skill is None or skill(chain[0].score or 0) >= floor]
        ahead, kept = ({node.id for chain in chains for node in chain} for chains in (good, skilled))
        faults = {
            id: "below --min-skill" if id in ahead else _why_not(nodes[id]) for id in nodes.keys() - kept
        }
        nudges = [id for id, node in nodes.items() if node.proposer == HyperparameterProposer.name]
        return faults if self.settings.nudges else faults | dict.fromkeys(nudges, NUDGE)

    def _of_run(self, journal: Journal, nodes: dict[int, Node], faults: dict[int, str]) -> Iterator[Trace]:
        """Yield a run's traces in the format that was asked for, and count the nodes that give none."""
        rejects = _rejects(journal.task, nodes, faults) if self.format == "pairs" else {}
        used = {node.id for node in rejects.values()}
        for node in nodes.values():
            if node.id in faults and self.format != "all":
                self.dropped[faults[node.id]] += node.id not in used
            elif not (trace := Trace.of(journal, node)):
                self.dropped["not expressible as a reply"] += 1
            elif self.format == "all":
                yield replace(trace, dropped=faults.get(node.id, ""))
            elif self.format == "sft":
                yield trace
            elif node.id in rejects and (worse := Trace.of(journal, rejects[node.id], trace.context)):
                yield replace(trace, rejected=worse)
            else:
                self.dropped["with no worse sibling"] += 1

    def _balance(self, traces: Sequence[Trace]) -> None:
        """Keep no operator's traces beyond twice as many as the median operator has."""
        counts = Counter(trace.context.operator for trace in traces)
        room = dict.fromkeys(counts, max(FEW, 2 * statistics.median_high(counts.values() or [0])))
        for trace in traces:
            room[trace.context.operator] -= 1
            if room[trace.context.operator] >= 0 or self.format == "all":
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
    if not reply:
        return None
    return Trace(trace.run, trace.fingerprint, context, trace.node, trace.code, reply, injected=True)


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


def _data_of(run: Path) -> tuple[Sketch, Skill | None]:
    """Sketch a run's data, and give the skill of a score on it, unless the data is gone."""
    try:
        task = of_run(run)
    except InputError:
        logger.info(f"The data of {run} is gone, so --min-skill does not apply to it.")
        return Sketch.of_run(run), None
    return task.sketch, cache(partial(task.dataset.skill, np.arange(task.dataset.task.rows)))


def _rejects(task: Task, nodes: dict[int, Node], faults: dict[int, str]) -> dict[int, Node]:
    """Match each good node that works with a worse one from the same operator and parents, in turn."""
    siblings: dict[object, list[Node]] = defaultdict(list)
    for node in nodes.values():
        siblings[node.operator, frozenset(node.parents)].append(node)
    found: dict[int, Node] = {}
    for group in siblings.values():
        chosen = [node for node in group if node.id not in faults and node.score is not None]
        least = min((task.fitness(node.score or 0) for node in chosen), default=0)
        worse = [
            node
            for node in group
            if faults.get(node.id) not in (None, NUDGE)
            and (node.status in REJECTED if node.score is None else task.fitness(node.score) < least)
        ]
        found |= {node.id: other for node, other in zip(chosen, cycle(worse), strict=False)}
    return found
