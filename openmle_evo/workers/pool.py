"""The pool of Ray workers, and its queue of (program, data, split) jobs."""

import asyncio
import itertools
import math
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from openmle_evo.settings.search import Compute
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.delivery import Delivery
from openmle_evo.workers.gpu_use import uses_gpu
from openmle_evo.workers.groups import Group, Job, kinds
from openmle_evo.workers.preparation import Preparation
from openmle_evo.workers.supervisor import Supervisor
from openmle_evo.workers.usage import Usage
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.evaluation.evaluator import Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Environment, Limits, SandboxSettings
from openmle_gym.staged import cache
from openmle_gym.staged.source import feature_codes, parse
from openmle_gym.staged.times import StageTimes
from openmle_gym.tool.turn import Turn, TurnOutput

T = TypeVar("T")


class PoolError(InfrastructureError):
    """The whole pool has failed, so no further job can run."""


class Pool:
    """Runs programs on as many workers as the cluster has room for.

    A job whose worker dies is run again. Entering starts the workers; `ready` waits for the first.
    `data_bytes` is the size of the datasets that will be in use at once.
    """

    def __init__(
        self, cluster: Cluster, compute: Compute, sandbox: SandboxSettings, data_bytes: int = 0
    ) -> None:
        self._data_bytes = data_bytes
        self._cluster, self._compute, self._sandbox = cluster, compute, sandbox
        self._preparation = Preparation()
        self._order = itertools.count()
        self._delivery = Delivery(cluster)
        self.groups: list[Group] = []
        """The workers by kind. Of two kinds, the first has GPUs."""

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    def group_for(self, program: str, feature: str | None = None) -> Group:
        """Choose the workers for a program's `prepare_FEATURE`, or else for the rest of it."""
        first, last = self.groups[0], self.groups[-1]
        return first if first is last or not last.size or uses_gpu(program, feature) else last

    async def __aenter__(self) -> Self:
        self._environment: asyncio.Future[Environment] = asyncio.get_running_loop().create_future()
        self._supervisor = asyncio.create_task(self._supervise())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._supervisor.cancel()
        await asyncio.gather(self._supervisor, return_exceptions=True)

    async def ready(self) -> Environment:
        """Wait for a worker of the first group, and return what programs will find in its sandbox."""
        return await self._unless_broken(asyncio.shield(self._environment))

    async def run(
        self,
        program: str,
        dataset: Dataset,
        split: Split,
        limits: Limits,
        priority: float,
        name: str = "",
        *,
        purpose: Purpose = "fold",
        model: bytes | None = None,
        usage: Usage | None = None,
    ) -> FoldResult:
        """Run a program on one split as `Evaluator.run` does, lowest `priority` first.

        Cancelling ends it. `name` is for the live view, and the time is added to `usage`. With two kinds
        of worker, each stage gets the memory of the one that it runs on.
        """
        environment = await self.ready()
        job = partial(Job, program=program, dataset=dataset, usage=usage or Usage())
        keys, log, times = [], "", StageTimes()
        for feature, code in staged.prepare.items() if (staged := parse(program)) else ():
            keys.append(key := cache.key(code, dataset.fingerprint, environment))

            def prepare(rows: Rows, feature: str = feature, key: str = key) -> Awaitable[FoldResult]:
                group = self.group_for(program, feature)
                piece = job(
                    f"{name}, prepare_{feature}",
                    method="prepare",
                    arguments=(feature, rows, self._within(group, limits)),
                    features=(key,),
                )
                return self._queue(group, priority, piece)

            rows = np.concatenate([split.train, split.query]) if model is None else split.query
            workers = self.group_for(program, feature).size
            prepared = await self._preparation.ensure(key, rows, workers, limits, prepare)
            log, times = log + prepared.log, times + prepared.times
            if prepared.status != "ok":
                return FoldResult(prepared.status, log, times)
        group = self.group_for(program)
        arguments = split, self._within(group, limits), purpose, model
        result: FoldResult = await self._queue(
            group, priority, job(name, method="run", arguments=arguments, features=tuple(keys))
        )
        return replace(result, log=log + result.log, times=times + result.times) if keys else result

    async def turn(
        self, turn: Turn, dataset: Dataset, rows: Rows, limits: Limits, name: str, usage: Usage
    ) -> TurnOutput:
        """Run a call of the `python` tool as `Evaluator.turn` does. A model waits, so it goes first."""
        environment = await self.ready()
        codes = (code for parent in turn.parents for code in feature_codes(parent))
        keys = tuple(cache.key(code, dataset.fingerprint, environment) for code in codes)
        used = (turn.code, *turn.parents) if "parent" in turn.code else (turn.code,)
        group = max(map(self.group_for, used), key=lambda group: group.resources.gpus)
        job = Job(name, turn, dataset, usage, "turn", (rows, self._within(group, limits)), keys)
        output: TurnOutput = await self._queue(group, -math.inf, job)
        return output

    def release(self, dataset: Dataset) -> None:
        """Free the cluster's copy of the tables. Another job on them would make a new one."""
        self._delivery.references.pop(dataset.fingerprint, None)

    def _within(self, group: Group, limits: Limits) -> Limits:
        return (
            limits
            if group is self.groups[0]
            else limits.model_copy(update={"memory": group.resources.memory})
        )

    async def _queue(self, group: Group, priority: float, job: Job) -> Any:
        group.jobs.put_nowait(((priority, next(self._order)), job))
        return await self._unless_broken(job.outcome)

    async def _unless_broken(self, future: asyncio.Future[T]) -> T:
        try:
            either: list[asyncio.Future[Any]] = [future, self._supervisor]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                return future.result()
            error = self._supervisor.exception()
            raise error if isinstance(error, InputError) else PoolError(str(error)) from error
        finally:
            future.cancel()

    async def _supervise(self) -> None:
        cluster = self._cluster
        await cluster.connect()
        await cluster.wait_for_machine(self._compute)
        chosen = await asyncio.to_thread(kinds, cluster, self._compute, self._sandbox, self._data_bytes)
        self.groups = [Group(resources) for resources in chosen]
        supervisor = Supervisor(cluster, self._sandbox, self.groups, self._delivery, self._environment)
        await supervisor.run(self._compute)
