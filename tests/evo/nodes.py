"""Small tasks and nodes for tests that run no program."""

from openmle_evo.population import Population
from openmle_evo.records.node import Node
from openmle_gym.task import Column, Task

TASK = Task(
    name="toy", description="", kind="regression", id="id", targets=("y",), outputs=("y",), form="number",
    columns=(Column(name="a", type="number", distinct=100, missing=0),), metric="rmse", higher_is_better=False,
    rows=100, test_rows=0,
)  # fmt: skip


def node(id, score=None, operator="draft", parents=(), **fields):
    defaults = {"status": "error" if score is None else "ok", "family": "linear"}
    return Node(id=id, operator=operator, parents=parents, score=score, **defaults | fields)


def population(*nodes, task=TASK):
    made = Population(task)
    for one in nodes:
        made.add(one)
    return made
