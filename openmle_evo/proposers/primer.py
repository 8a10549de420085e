"""The primer: a proposer of the shortest programs that solve a table, as a teacher for small models.

The recipes write better programs, but theirs are several times longer than a small model learns quickly.
"""

import json
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from openmle_evo.records.context import Context
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.settings.search import PRIMER
from openmle_gym.task import Task

PROGRAM = """\
import pandas as pd
from sklearn.{module} import {model}

train = pd.read_csv("input/train.csv", index_col=0{converters})
test = pd.read_csv("input/test.csv", index_col=0)
X = pd.get_dummies(pd.concat([train, test], join="inner"), dtype=float)
known = X[:len(train)]
X = {scaling}
X = X.loc[:, known.std() > 0].fillna(0)
model = {model}({arguments})
model.fit(X[:len(train)], train[{target}]{weights})
outputs = pd.read_csv("input/sample_submission.csv").columns[1:]
guess = model.{predict}
pd.DataFrame(guess, test.index, outputs).to_csv("submission.csv")
"""
SCALINGS = {
    "standard": "(X - known.mean()) / known.std()",
    "clipped": "((X - known.mean()) / known.std()).clip(-2, 2)",
    "min-max": "4 * (X - known.min()) / (known.max() - known.min()) - 2",
}
LEAVES = tuple(f"min_samples_leaf={rows}, random_state=0" for rows in (3, 1, 8))
FAMILIES = {
    "Linear": ("linear_model", ()),
    "RandomForest": ("ensemble", LEAVES),
    "GradientBoosting": ("ensemble", tuple(f"max_depth={depth}, random_state=0" for depth in (3, 1, 2))),
    "KNeighbors": ("neighbors", tuple(f"n_neighbors={rows}" for rows in (10, 5, 25))),
    "ExtraTrees": ("ensemble", LEAVES),
}
"""Each one's module and settings, the default first."""
LINEAR = {
    "Regressor": ("Ridge", ("alpha=1", "alpha=10", "alpha=100")),
    "Classifier": ("LogisticRegression", ("C=1", "C=0.1", "C=0.01")),
}
MOST_COLUMNS = 2000


class Choice(NamedTuple):
    """The decisions that make one of the primer's programs."""

    module: str
    model: str
    arguments: str
    scaling: str


class Primer:
    """Proposes the untried program that best fits the move. `seen` says whether one was tried already."""

    name = PRIMER
    concurrency = 1

    def __init__(self, seen: Callable[[str], bool]) -> None:
        self._seen = seen

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        return all(parent.proposer == self.name for parent in parents)

    async def propose(self, context: Context) -> Program:
        task = context.brief.task
        if not suits(task):
            return Program(
                code="", plan="The primer solves only tables of numbers and categories with one target."
            )
        programs = {_program(task, choice): choice for choice in _choices(task)}
        parents = [programs[parent.code] for parent in context.parents if parent.code in programs]
        codes = list(programs)
        Random(f"{context.seed} {context.id}").shuffle(codes)
        firsts = {choice.model: choice for choice in reversed(programs.values())}
        draft = list(firsts.values())[-1 - context.drafts % len(firsts)]
        codes.sort(key=lambda code: _distance(programs[code], context.operator, parents or [draft]))
        for code in codes:
            if not self._seen(code):
                choice = programs[code]
                return Program(
                    code=code, plan=f"Predict a {task.form}: {choice.model} on {choice.scaling} columns."
                )
        return Program(code="", plan="Every program of the primer was tried already.")


def suits(task: Task) -> bool:
    """Whether the task is a table of numbers and categories, with one target, that the primer can solve."""
    width = sum(1 if column.type == "number" else column.distinct for column in task.columns)
    plain = all(column.type in ("number", "category") for column in task.columns)
    return (
        plain
        and width <= MOST_COLUMNS
        and len(task.targets) == 1
        and task.kind not in ("string", "multilabel", "array")
    )


def _distance(choice: Choice, operator: Operator, parents: Sequence[Choice]) -> int:
    """Measure how far a choice is from what the operator would do."""
    if operator == "draft":
        return sum(own != wanted for own, wanted in zip(choice, parents[0], strict=True))
    if operator == "debug":
        return choice.model == parents[0].model
    new_model = all(choice[:3] != parent[:3] for parent in parents)
    return new_model + all(choice.scaling != parent.scaling for parent in parents)


def _choices(task: Task) -> list[Choice]:
    role = "Regressor" if task.kind == "regression" else "Classifier"
    choices = []
    for family, (module, settings) in FAMILIES.items():
        if task.sample_weight and family == "KNeighbors":  # which takes no weights
            continue
        model, settings = (family + role, settings) if settings else LINEAR[role]
        choices += [
            Choice(module, model, arguments, scaling) for arguments in settings for scaling in SCALINGS
        ]
    return choices


def _program(task: Task, choice: Choice) -> str:
    # One line serves two classes and many: a small model is slow to learn which of two lines a task needs.
    probabilities = "predict_proba(X[len(train):])[:, -len(outputs):]"
    predict = probabilities if task.form == "probability" else "predict(X[len(train):])"
    target = _literal(task.targets[0])
    weights = f", train[{_literal(task.sample_weight)}]" if task.sample_weight else ""
    converters = ""
    if task.form == "probability" and not _sorted(task.classes):
        converters = f", converters={{{target}: [{', '.join(map(_literal, task.classes))}].index}}"
    parts = choice._asdict() | {"scaling": SCALINGS[choice.scaling], "target": target}
    return PROGRAM.format(**parts, predict=predict, weights=weights, converters=converters)


def _sorted(classes: Sequence[str]) -> bool:
    """Whether scikit-learn puts the classes in this order, once pandas has read them."""
    try:
        return list(classes) == sorted(classes, key=float)
    except ValueError:
        return list(classes) == sorted(classes)


def _literal(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) if name.isprintable() else repr(name)
