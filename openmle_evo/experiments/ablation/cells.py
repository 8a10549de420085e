"""Score each run of an ablation, as skill on rows that its search never saw."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Literal

import numpy as np

from openmle_evo import output_folder
from openmle_evo.ensemble import selection
from openmle_evo.experiments.ablation import mechanisms
from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import Batch, RunSpec
from openmle_evo.storage.reopening import reopen, stored_plan
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.predictions.arrays import Predictions, unpack
from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.predictions.labels import decide
from openmle_gym.record import Record
from openmle_gym.rows import Rows, Split
from openmle_gym.source import Source

FAILED = -1.0
"""The skill of a run with no working program."""

Axis = Literal["nodes", "tokens", "sandbox_seconds", "wall_seconds"]


class Cost(Record):
    """What a run has spent. `tokens` are prompt and completion together, consultations included."""

    nodes: int
    tokens: int
    sandbox_seconds: float
    wall_seconds: float


class CurvePoint(Record):
    """A new best program by validation score: its skill on unseen rows, and what had been spent by then."""

    skill: float
    cost: Cost


class Cell(Record):
    """One arm's result on one task and seed. `best` and `ensemble` are skills on unseen rows."""

    arm: str
    task: str
    seed: int
    folder: str
    split: str
    """Equal for cells that had the same folds and sealed rows."""
    rows: int
    """How many the skills were measured on."""
    best: float
    ensemble: float
    cost: Cost
    completion_tokens: int
    fired: dict[str, int]
    steps: tuple[CurvePoint, ...]
    metric: str = ""
    score: float | None = None
    """The ensemble's, on the same rows and in the metric's own units."""
    medal: str | None = None
    dollars: float = 0.0

    def within(self, axis: Axis, amount: float) -> float:
        """The skill of the program that the run would have handed in, had it stopped at this cost."""
        return next((s.skill for s in reversed(self.steps) if getattr(s.cost, axis) <= amount), FAILED)


class UnseenRows:
    """A run's sealed rows, together with the test rows whose answers the task has.

    Where rows have weights, answers that come without any are left out: they would ask another question.
    """

    def __init__(self, dataset: Dataset, sealed: Rows) -> None:
        # Stored predictions end with those for the sealed rows and then the test rows.
        places, y_true, weights = np.arange(len(sealed)), dataset.y_true[sealed], dataset.weights(sealed)
        answers = dataset.answers
        if answers and (weights is None or answers.sample_weight is not None):
            places = np.concatenate([places, len(sealed) + answers.places])
            y_true = np.concatenate([y_true, answers.y_true])
            if weights is not None and answers.sample_weight is not None:
                weights = np.concatenate([weights, answers.sample_weight])
        self._places = places - len(sealed) - dataset.task.test_rows
        scales = None if dataset.scales is None else dataset.scales[np.append(sealed, dataset.test)[places]]
        self._dataset = dataclasses.replace(dataset, y_true=y_true, sample_weight=weights, scales=scales)
        self.rows = np.arange(len(y_true))

    def check(self) -> None:
        """Raises `Unscorable` if the metric has no value on these rows, whatever is predicted."""
        self._dataset.score(self.rows, self._dataset.constant(Split(self.rows, self.rows)))

    def score(self, predictions: Predictions, rule: DecisionRule | None = None) -> float | None:
        """Score a node's stored predictions on these rows, as labels by `rule` if they stand in for those."""
        try:
            return self._dataset.score(self.rows, decide(self._dataset.task, predictions[self._places], rule))
        except Unscorable:
            return None

    def skill(self, score: float | None) -> float:
        return FAILED if score is None else self._dataset.skill(self.rows, score)


def read(batch: Batch, out: Path, data: Path | None = None) -> tuple[list[Cell], dict[str, str]]:
    """Read the cells that have a result, and say by folder why each of the others has none.

    A search that ended with no working program has a result: it failed.
    """
    by_source: dict[Source, list[RunSpec]] = defaultdict(list)
    for spec in batch.orders:
        by_source[spec.source].append(spec)
    cells, missing = [], {}
    for orders in by_source.values():
        dataset = None
        for spec in orders:
            if not output_folder.kind_of(out / spec.folder):
                missing[spec.folder] = "not started"
                continue
            with Journal.read(out / spec.folder) as journal:
                if reason := _unfinished(journal, batch.settings_for(spec)):
                    missing[spec.folder] = reason
                    continue
                if dataset is None:
                    dataset = reopen(journal, data).dataset
                if dataset.fingerprint != journal.fingerprint:
                    raise InputError(f"{journal.folder} was run on other data than the task's other runs.")
                try:
                    cells.append(_cell(spec, journal, dataset))
                except Unscorable as fault:
                    missing[spec.folder] = f"its unseen rows cannot be scored: {fault}"
    return cells, missing


def _unfinished(journal: Journal, settings: Settings) -> str:
    """Say why the run has no result yet, or return an empty string."""
    if journal.state in ("running", "interrupted"):
        return ": ".join(filter(None, [journal.state, journal.reason]))
    if journal.settings.budgets != settings.budgets:
        return "not yet given the present budget"
    if journal.cut_short or not any(journal.nodes()):
        return f"cut short: {journal.reason}"
    return ""


def _cell(spec: RunSpec, journal: Journal, dataset: Dataset) -> Cell:
    plan = stored_plan(journal)
    unseen, held_out = UnseenRows(dataset, plan.sealed), np.concatenate([fold.query for fold in plan.folds])
    unseen.check()
    predictions = {node: unpack(packed) for node, packed in journal.predictions().items()}
    consulted: Counter[int] = Counter()
    for answer in journal.answers():
        consulted[answer.after] += answer.tokens

    population, steps, tokens, seconds = Population(dataset.task), [], 0, 0.0
    for node in journal.nodes():
        tokens += consulted[len(population.nodes)] + node.tokens
        seconds += node.sandbox_seconds
        population.add(node)
        if node is population.incumbent:
            cost = Cost(
                nodes=len(population.nodes),
                tokens=tokens,
                sandbox_seconds=seconds,
                wall_seconds=node.finished,
            )
            rule = dataset.rule(held_out, predictions[node.id][: len(held_out)])
            steps.append(CurvePoint(skill=unseen.skill(unseen.score(predictions[node.id], rule)), cost=cost))

    result, (prompt, completion, dollars) = journal.result, journal.spent()
    score = None
    if result:
        score = unseen.score(
            selection.combine(dataset, result.members, predictions, result.calibration), result.rule
        )
    return Cell(
        arm=spec.arm,
        task=Path(spec.folder).stem,
        seed=spec.seed,
        folder=spec.folder,
        split=hashlib.blake2b(b"".join(journal.split or ()), digest_size=8).hexdigest(),
        rows=len(unseen.rows),
        best=steps[-1].skill if steps else FAILED,
        ensemble=unseen.skill(score),
        cost=Cost(
            nodes=len(population.nodes),
            tokens=prompt + completion,
            sandbox_seconds=seconds,
            wall_seconds=journal.elapsed,
        ),
        metric=dataset.task.metric,
        score=score,
        medal=result.medal if result else None,
        dollars=dollars,
        completion_tokens=completion,
        fired=mechanisms.fired(journal),
        steps=tuple(steps),
    )
