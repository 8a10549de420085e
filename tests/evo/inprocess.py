"""The real driver, loop, scheduler, fold runner and submission builder in this process, with no Ray and no sandbox.

A program is one expression in the data frames `train` and `test`, whose value is its predictions. It takes
no time, unless it uses `OPENMLE_SECONDS` and so takes those, or says `# takes N`. Where the metric takes labels,
one that gives probabilities says `# probabilities`.
"""

import asyncio
import re
import time
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd

from openmle_evo.journal import Journal
from openmle_evo.records.node import Program
from openmle_evo.search.clock import Clock
from openmle_evo.search.driver import Driver
from openmle_evo.settings.search import Settings
from openmle_evo.storage.summary import of_run
from openmle_evo.workers.groups import Group
from openmle_evo.workers.resources import WorkerResources
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.loading.load import load
from openmle_gym.sandbox.base import Environment
from openmle_gym.source import Source
from openmle_gym.staged.times import StageTimes
from tests.clock import FastClock as FastClock


class Stop(BaseException):
    """Stands for Ctrl-C."""


@dataclass
class Job:
    program: str
    split: object
    name: str
    limits: object
    priority: float


class Pool:
    """Stands in for `openmle_evo.workers.pool.Pool`. `before` is awaited with each job, and may hold it up or raise."""

    trouble = ""

    def __init__(self, size=1, before=None):
        self.size, self.before, self.jobs = size, before, []
        self._workers = asyncio.Semaphore(size)
        self.groups = [Group(WorkerResources(cpus=1, gpus=0, memory=1 << 30, most=None), size)]

    def group_for(self, program):
        return self.groups[0]

    async def ready(self):
        return Environment(python="3", libraries={}, cores=1)

    async def run(self, program, dataset, split, limits, priority, name="", **options):
        self.jobs.append(Job(program, split, name, limits, priority))
        await (self.before(self.jobs[-1]) if self.before else asyncio.sleep(0))
        seconds = limits.aim if "OPENMLE_SECONDS" in program else 0.001
        if takes := re.search(r"# takes ([\d.]+)", program):
            seconds = float(takes[1])
        if seconds > 0.001:
            async with self._workers:
                await asyncio.sleep(seconds)
        train, test = (
            pd.DataFrame({name: np.asarray(column)[rows] for name, column in dataset.features.items()})
            for rows in (split.train, split.query)
        )
        train["y"] = dataset.y_true[split.train]
        try:
            value = eval(
                program, {"np": np, "pd": pd, "train": train, "test": test, "OPENMLE_SECONDS": limits.aim}
            )
        except Exception as error:
            return FoldResult("error", f"{type(error).__name__}: {error}", StageTimes(fit=seconds))
        labels = dataset.task.form == "label" and "# probabilities" not in program
        kind = dataset.y_true.dtype if labels else float
        return FoldResult(
            "ok", "", StageTimes(fit=seconds), np.broadcast_to(np.asarray(value, kind), len(test)).copy()
        )

    def release(self, dataset):
        pass


class Proposer:
    """`answer` is a list of programs, or a function from a context to one. It may raise, or be a coroutine."""

    concurrency = 8

    def __init__(self, answer, name="scripted"):
        self.name, self.answer, self.asked = name, answer, []

    def accepts(self, operator, parents):
        return True

    async def propose(self, context):
        self.asked.append(context)
        code = self.answer(context) if callable(self.answer) else self.answer[len(self.asked) - 1]
        return Program(code=await code if asyncio.iscoroutine(code) else code)


def task(folder, frame, rows, **options):
    """The first `rows` of the frame are labelled. The rest are the test rows, whose answers are known."""
    frame[:rows].to_csv(folder / "train.csv", index=False)
    frame[rows:].to_csv(folder / "test.csv", index=False)
    return Source(task=str(folder / "train.csv"), test=folder / "test.csv", target="y", **options)


def line(folder, rows=200, **options):
    """y = 2a + b + noise"""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows + 50, 3)), columns=["a", "b", "y"])
    return task(folder, frame.assign(y=2 * frame.a + frame.b + frame.y / 10), rows, **options)


async def driving(folder, source, *proposers, pool=None, batch=None, hooks=None, **options):
    """Start a run, or resume it with these settings changed. Models are asked for real."""
    dataset = load(source)
    names = tuple(f"tests:{one.name}" for one in proposers)
    if not (folder / "journal.sqlite").exists():
        defaults = {
            "recipes": False,
            "baselines": False,
            "tuning": False,
            "priors": False,
            "proposers": names,
        }
        Journal.create(folder, source, Settings(**defaults | options), dataset.task, dataset.fingerprint)
    with (
        Journal.drive(folder) as journal,
        patch("openmle_evo.plugins.build", lambda name, _: proposers[names.index(name)]),
    ):
        settings = Settings(**dict(journal.settings) | options)
        clock = Clock(time.monotonic() - journal.elapsed, settings.wall)
        await Driver(journal, settings, dataset, pool or Pool(), clock, 1.0, batch, hooks).drive()
    return of_run(folder)


def search(folder, source, *proposers, **options):
    """What `openmle show --json` would then give."""
    try:
        return asyncio.run(driving(folder, source, *proposers, **options))
    except Stop:
        return of_run(folder)
