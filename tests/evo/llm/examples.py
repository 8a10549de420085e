"""Contexts and proposers for the tests of this folder."""

import asyncio
import json

import httpx2

from openmle_evo.llm.caps import Spend
from openmle_evo.prompts.render import Templates
from openmle_evo.proposers.language_model import ModelProposer
from openmle_evo.records.context import Brief, Context, Parent
from openmle_evo.records.node import Node
from openmle_evo.settings.model import ModelSettings
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.system.logs import reporting
from openmle_gym.task import Column, Task
from tests.scripted import MODEL

SIMULATED = "http://127.0.0.1:1/v1"
"""The address of the server that the `simulate` fixture gives."""
CODE = """\
import pandas as pd

train = pd.read_csv("input/train.csv")
guess = pd.read_csv("input/sample_submission.csv")
guess["churn"] = train["churn"].mean()
guess.to_csv("submission.csv", index=False)
"""

BRIEF = Brief(
    task=Task(
        name="churn",
        description="Predict who leaves.",
        kind="binary",
        id="id",
        targets=("churn",),
        classes=("0", "1"),
        columns=(Column(name="age", type="number", distinct=60, missing=0.0),),
        outputs=("churn",),
        form="probability",
        metric="auc",
        higher_is_better=True,
        rows=900,
        test_rows=100,
    ),
    preview="input/train.csv\nid,age,churn\n1,33,0",
    environment=Environment(python="3.11", libraries={"pandas": "3.0.1", "lightgbm": "4.6.0"}, cores=2),
    limits=Limits(seconds=300, memory=4 << 30),
    folds=5,
)


def context(operator="draft", code=CODE, log="", **fields):
    status, score = ("error", None) if operator == "debug" else ("ok", 0.75)
    parents = tuple(
        Parent(node=Node(id=i, operator="draft", status=status, score=score), code=code, log=log)
        for i in range({"draft": 0, "crossover": 2}.get(operator, 1))
    )
    return Context(**{"id": 7, "brief": BRIEF, "operator": operator, "parents": parents, **fields})


class Log(list):
    add_call = list.append

    def calls(self, move):
        return [call for call in self if call.move == move]


class Model:
    """A proposer on a server, with what it logs and says. Each method call is one whole life of it."""

    def __init__(self, url, spend=None, **settings):
        self.settings = ModelSettings(**{"name": MODEL, "base_url": url, **settings})
        self.spend = spend or Spend()
        self.log, self.said = Log(), []

    def run(self, work):
        async def life():
            self.proposer = ModelProposer(self.settings, Templates(), self.log, self.spend)
            try:
                return await work(self.proposer)
            finally:
                await self.proposer.close()

        with reporting(self.said.append):
            return asyncio.run(life())

    def check(self):
        self.run(lambda proposer: proposer.check())

    def propose(self, move=None):
        return self.run(lambda proposer: proposer.propose(move or context()))

    def propose_several(self, count):
        async def work(proposer):
            return [await proposer.propose(context(id=i)) for i in range(count)]

        return self.run(work)

    def cancel_after(self, seconds):
        async def work(proposer):
            task = asyncio.create_task(proposer.propose(context()))
            await asyncio.sleep(seconds)
            assert task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()

        self.run(work)


def in_turn(*replies):
    """A script whose last reply repeats."""
    return lambda request: replies[min(request.number, len(replies) - 1)]


def streamed(*steps):
    """A simulated server's stream. Text is content, a number is seconds of silence, and None is a keep-alive."""

    async def events():
        for step in steps:
            if isinstance(step, str):
                yield f"data: {json.dumps({'choices': [{'delta': {'content': step}}]})}\n\n".encode()
            elif step is None:
                yield b": thinking\n\n"
            else:
                await asyncio.sleep(step)
        yield b"data: [DONE]\n\n"

    return httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=events())


def refused(status, message):
    return httpx2.Response(status, json={"error": {"message": message}})


def first_then(first, later):
    """A script for a simulated server: the steps of its first stream, and the content of the later ones."""

    async def script(number):
        return streamed(later) if number else streamed(*first)

    return script
