"""Priors: what finished runs teach about other tasks, as recipes to draft early and notes for models."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import JsonValue, NonNegativeInt, PositiveInt, ValidationError

from openmle_evo.journal import Journal
from openmle_evo.proposers.recipes.blocks import BLOCKS
from openmle_evo.proposers.recipes.families import FAMILIES
from openmle_evo.proposers.recipes.profile import FEW, DataProfile
from openmle_evo.proposers.recipes.recipe import unusual
from openmle_evo.records.node import Decisions, Node
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.overlap import Hashes, Sketch
from openmle_evo.storage.reopening import reopen
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.system.logs import logger
from openmle_gym.task import Kind, Task

NEAREST = 3
STARTS = 4
WORDING = {
    "effort": "trained for longer",
    "target": "fitted to the {} target",
    "numbers": "with another scaling of numbers ({})",
    "categories": "with another encoding of categories ({})",
    "grams": "with TF-IDF of other n-grams ({})",
}
"""How a note tells of a change to these decisions, whose names alone say little."""


class MetaFeatures(Record):
    """A task's kind, metric and size, by which similar tasks are found. `columns` counts columns by type."""

    kind: Kind
    metric: str
    rows: PositiveInt
    classes: NonNegativeInt
    columns: dict[str, PositiveInt]

    @classmethod
    def of(cls, task: Task) -> Self:
        types = Counter(
            "many-valued category" if column.type == "category" and column.distinct > FEW else column.type
            for column in task.columns
        )
        return cls(
            kind=task.kind, metric=task.metric, rows=task.rows, classes=len(task.classes), columns=types
        )

    def distance(self, other: "MetaFeatures") -> float:
        """Measure how unlike two tasks are. It is infinite where nothing would carry over."""
        if any((kind in self.columns) != (kind in other.columns) for kind in ("image", "audio")):
            return math.inf
        if self.kind != other.kind and {"string", "array"} & {self.kind, other.kind}:
            return math.inf
        counts = [(self.rows, other.rows), (self.classes, other.classes)]
        types = sorted(self.columns | other.columns)
        sizes = sum(abs(math.log1p(one) - math.log1p(two)) for one, two in counts)
        mix = sum(
            abs(math.log1p(self.columns.get(t, 0)) - math.log1p(other.columns.get(t, 0))) for t in types
        )
        return 2 * (self.kind != other.kind) + (self.metric != other.metric) + sizes + mix / 2

    def is_like(self, other: "MetaFeatures") -> bool:
        """Whether advice carries over: the same kind, a like size, and mostly the same types of column."""
        own, others = sum(self.columns.values()), sum(other.columns.values())
        shared = sum(min(n / own, other.columns.get(t, 0) / max(others, 1)) for t, n in self.columns.items())
        return self.kind == other.kind and 0.1 <= self.rows / other.rows <= 10 and shared >= 0.5

    def __str__(self) -> str:
        columns = ", ".join(f"{count} {kind}" for kind, count in sorted(self.columns.items()))
        return f"{self.kind}, {self.metric}, {self.rows:,} rows; columns: {columns}"


class Prior(Record):
    """What one run teaches. `names`, `rows` and `columns` are those of its data's sketch."""

    traits: MetaFeatures
    recipes: tuple[Decisions, ...]
    note: str
    names: Hashes
    rows: Hashes
    columns: Hashes = ()

    @property
    def sketch(self) -> Sketch:
        return Sketch(names=self.names, rows=self.rows, columns=self.columns)


class Priors(Record):
    format: Literal[1] = 1
    priors: tuple[Prior, ...]


def read(path: Path) -> Priors:
    """Read the priors in a file that `openmle priors` wrote."""
    try:
        return Priors.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the priors in {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise InputError(f"{path} is not a file of priors; make one with `openmle priors`.") from error


def distil(folders: Sequence[Path]) -> Priors:
    """Make priors from runs.

    A run must be finished, and its data at hand. A batch's other runs are left out, and named.
    """
    priors = []
    for run in runs_in(folders):
        try:
            priors.append(_distil(run))
        except InputError as error:
            if run in folders:
                raise
            logger.info(f"Left out: {error}")
    if not priors:
        raise InputError("There is no finished run to learn from in these folders.")
    return Priors(priors=tuple(priors))


def retrieve(priors: Priors, dataset: Dataset) -> tuple[list[Decisions], tuple[str, ...]]:
    """Take recipes and notes from the runs most like this task, leaving out any that saw the same data."""
    traits, sketch = MetaFeatures.of(dataset.task), Sketch.of(dataset, whole=True)
    others = [
        prior
        for prior in priors.priors
        if traits.distance(prior.traits) < math.inf and not sketch.shares_data(prior.sketch)
    ]
    others.sort(key=lambda prior: traits.distance(prior.traits))
    nearest = others[:NEAREST]
    # A recipe that does not suit costs one draft, but a note steers every prompt.
    alike = [prior for prior in others if traits.is_like(prior.traits)][:NEAREST]
    starts: list[Decisions] = []
    for place in range(STARTS):
        for prior in nearest:
            starts += [recipe for recipe in prior.recipes[place : place + 1] if recipe not in starts]
    return starts[:STARTS], tuple(f"On another task ({prior.traits}), {prior.note}" for prior in alike)


def _distil(run: Path) -> Prior:
    with Journal.read(run) as journal:
        if journal.state != "finished":
            raise InputError(f"{run} is not finished; wait for it, or use `openmle resume {run}`.")
        nodes, result = {node.id: node for node in journal.nodes()}, journal.result
        if result is None or not result.members:
            raise InputError(f"{run} found no working program, so there is nothing to learn from it.")
        brief = journal.brief(journal.move(journal.last_move()).brief)
        private = journal.settings.private
        dataset = reopen(journal).dataset
    profile, sketch = DataProfile.of(brief), Sketch.of(dataset)
    shares: dict[str, float] = {}
    recipes: dict[str, Decisions] = {}
    for member, weight in sorted(result.members.items(), key=lambda item: -item[1]):
        node = nodes[member]
        while node.proposer == "tuner":
            node = nodes[node.parents[0]]
        decisions = node.decisions if node.proposer == "recipes" else None  # Another's mean something else.
        family = str(decisions["family"]) if decisions else node.family
        shares[family] = shares.get(family, 0) + weight
        # A family's defaults are drafted in any case.
        if decisions and len(recipe := unusual(profile, decisions)) > 1:
            recipes.setdefault(family, recipe)
    return Prior(
        traits=MetaFeatures.of(dataset.task),
        recipes=tuple(recipes.values())[:STARTS],
        note=_note(shares, nodes, private),
        names=sketch.names,
        rows=sketch.rows,
        columns=sketch.columns,
    )


def _note(shares: dict[str, float], nodes: dict[int, Node], private: bool) -> str:
    members = ", ".join(f"{share:.0%} to {_model(family)}" for family, share in shares.items())
    note = f"the best ensemble gave {members}."
    gains = [node for node in nodes.values() if node.operator == "improve" and (node.gain or 0) > 0]
    gains.sort(key=lambda node: -(node.gain or 0))
    changes = (_change(node, nodes[node.parents[0]]) for node in gains if node.shareable or not private)
    best = " | ".join([change for change in dict.fromkeys(changes) if change][:2])
    return f"{note} The changes that gained most: {best}" if best else note


def _model(family: str) -> str:
    """Name a family as a reader would who does not know the recipes."""
    if family not in FAMILIES:
        return family
    title = FAMILIES[family].title
    return title[0].lower() + title[1:] if " " in title else title


def _change(node: Node, parent: Node) -> str:
    """Say what an Improve did: in its author's words, or for a recipe by the decisions that it changed."""
    if node.proposer != "recipes":
        return " ".join(node.plan.split())[:160]
    new, old = node.decisions or {}, parent.decisions or {}
    model = _model(str(new["family"]))
    if new["family"] != old["family"]:
        return f"{model} in place of {_model(str(old['family']))}"
    changes = [
        _decision(name, value) for name, value in new.items() if value != old.get(name) and name != "seed"
    ]
    return f"{model} {' and '.join(changes)}" if changes else ""


def _decision(name: str, value: JsonValue) -> str:
    if name in WORDING:
        return WORDING[name].format(value)
    subject = BLOCKS[name].summary if name in BLOCKS else name.replace("_", " ")
    if isinstance(value, bool):
        return f"{'with' if value else 'without'} {subject}"
    return f"with {subject} ({value})" if name in BLOCKS else f"with {subject} {value}"
