"""The pool of Ray workers, and its queue of (program, data, split) jobs."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
import ray
from ray.exceptions import RayError

from openmle_evo.events import WorkersSnapshot, announce
from openmle_evo.settings.search import Compute
from openmle_evo.workers import feature_transfer
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.delivery import Delivery
from openmle_evo.workers.gpu_use import uses_gpu
from openmle_evo.workers.groups import Group, kinds
from openmle_evo.workers.preparation import Preparation
from openmle_evo.workers.resources import counts
from openmle_evo.workers.worker import Worker
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.evaluation.evaluator import Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Environment, Limits, SandboxSettings
from openmle_gym.staged import cache
from openmle_gym.staged.source import parse
from openmle_gym.staged.times import StageTimes
from openmle_gym.system.logs import logger
from openmle_gym.tool.turn import Turn, TurnOutput

T = TypeVar("T")

ATTEMPTS = 5
LONGEST_PAUSE = 30.0
DECAY = 0.98
LONG_JOB, FOLLOW_UP = 1.0, 0.03
"""After a job of so many seconds, a worker waits for the one that follows from it, which may go first."""


class PoolError(InfrastructureError):
    """The whole pool has failed, so no further job can run."""


class _NoStart(InfrastructureError):
    """Not one worker has been able to start."""


@dataclass
class Usage:
    """The workers' time that went into some jobs, cancelled ones included."""

    stages: StageTimes = field(default_factory=StageTimes)
    tools: float = 0.0
    busy: float = 0.0
    """Those two, and all that workers did around them."""
    recent: dict[bool, float] = field(default_factory=lambda: {False: 1.0, True: 1.0})
    """The time of the latest jobs, by whether they had a GPU."""

    def add(self, seconds: float, on_gpu: bool) -> None:
        self.busy += seconds
        self.recent = {kind: DECAY * had + seconds * (kind == on_gpu) for kind, had in self.recent.items()}


@dataclass
class _Job:
    """A call of a worker's `method`, with the program, the data and `arguments`."""

    name: str
    program: str | Turn
    dataset: Dataset
    usage: Usage
    method: Literal["run", "prepare", "turn"]
    arguments: tuple[object, ...]
    features: tuple[str, ...]
    """The keys of the features that it needs or makes."""
    outcome: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    attempts: int = 0


Place = tuple[float, int]
"""A job's priority, and its number among all jobs."""


class Pool:
    """Keeps as many workers as the cluster has room for, and replaces those that die.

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
        self._busy: dict[Place, tuple[str, float]] = {}
        self.groups: list[Group] = []
        """The workers by kind. Of two kinds, the first has GPUs."""
        self.trouble = ""
        """Why the last worker was lost, until one runs a job again."""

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
        await self._stop_workers()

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
        job = partial(_Job, program=program, dataset=dataset, usage=usage or Usage())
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
        codes = (code for parent in map(parse, turn.parents) if parent for code in parent.prepare.values())
        keys = tuple(cache.key(code, dataset.fingerprint, environment) for code in codes)
        used = (turn.code, *turn.parents) if "parent" in turn.code else (turn.code,)
        group = max(map(self.group_for, used), key=lambda group: group.resources.gpus)
        job = _Job(name, turn, dataset, usage, "turn", (rows, self._within(group, limits)), keys)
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

    async def _queue(self, group: Group, priority: float, job: _Job) -> Any:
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
        """Connect and keep the workers going. GPUs that were not asked for are dropped if they fail."""
        await self._cluster.connect()
        chosen = await asyncio.to_thread(kinds, self._cluster, self._compute, self._sandbox, self._data_bytes)
        while True:
            self.groups = [Group(resources) for resources in chosen]
            await self._resize()
            try:
                await self._keep_workers()
            except _NoStart as error:
                if len(chosen) == 1:
                    raise InfrastructureError(f"No worker could start: {error}") from error
                logger.info(f"Not using GPUs: no worker could start with one: {error}")
                await self._stop_workers()
                chosen = chosen[1:]

    async def _keep_workers(self) -> None:
        """Keep the number of workers right, and restart the private node if it dies."""
        while True:
            for group in self.groups:
                numbers = range(len(group.workers), group.size)
                group.workers += [asyncio.create_task(self._work(group, number)) for number in numbers]
                if numbers and not self._cluster.private:
                    break  # Ray places the GPU workers first, or the others might take their cores.
            self._announce()
            for ended in (
                await asyncio.wait(self._workers(), timeout=1, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                ended.result()
            if self._cluster.died:
                logger.info("Ray died. Starting it again.")
                await self._stop_workers()
                self._delivery.references.clear()
                await self._cluster.connect()
            elif not self._cluster.private:
                await self._resize()

    async def _resize(self) -> None:
        machines = await asyncio.to_thread(self._cluster.machines)
        sizes = counts([group.resources for group in self.groups], machines)
        for group, size in zip(self.groups, sizes, strict=True):
            group.size = size
        first, last = self.groups[0], self.groups[-1]
        while last is not first and not last.size and not last.jobs.empty():
            first.jobs.put_nowait(last.jobs.get_nowait())

    def _workers(self) -> list[asyncio.Task[None]]:
        return [worker for group in self.groups for worker in group.workers]

    async def _stop_workers(self) -> None:
        for worker in self._workers():
            worker.cancel()
        await asyncio.gather(*self._workers(), return_exceptions=True)
        for group in self.groups:
            group.workers.clear()

    async def _work(self, group: Group, number: int) -> None:
        """Keep one actor alive and fed. One for which the cluster has no room waits until there is."""
        pause, resources, claimed = 0.1, group.resources, self._cluster.claimed
        own = [claimed[number]] if claimed and resources.gpus else []
        options = {
            "num_cpus": resources.cpus,
            "num_gpus": resources.gpus - len(own),
            "memory": resources.memory,
        }
        while True:
            actor: Any = ray.remote(Worker).options(max_concurrency=2, **options).remote()
            started = False
            try:
                node, environment = await actor.start.remote(self._sandbox, resources.cores, own)
                started = True
                if group is self.groups[0] and not self._environment.done():
                    self._environment.set_result(environment)
                while True:
                    place, job = await group.jobs.get()
                    began = time.monotonic()
                    await self._serve(actor, node, group, place, job)
                    pause, self.trouble = 0.1, ""
                    if time.monotonic() - began > LONG_JOB and not group.jobs.empty():
                        await asyncio.sleep(FOLLOW_UP)
            except RayError as error:
                cause = _cause(error)
                if not self._environment.done() and pause > 0.1:
                    raise _NoStart(cause) from error
                if cause != self.trouble:
                    logger.info(f"A worker was lost and its work will be run again: {cause}")
                self.trouble = cause
            finally:
                if started and not self._cluster.died:
                    with contextlib.suppress(RayError, TimeoutError):
                        await asyncio.wait_for(actor.close.remote(), 2)
                del actor  # Ray ends an actor to which nothing refers.
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def _serve(self, actor: Any, node: str, group: Group, place: Place, job: _Job) -> None:
        """Run one job on an actor, and queue it again if the actor dies."""
        if job.outcome.done():
            return
        self._busy[place] = f"{job.dataset.task.name} {job.name}", time.monotonic()
        self._announce()
        try:
            reference = await self._delivery.dataset(actor, node, job.dataset, thorough=job.attempts > 0)
            if job.method != "prepare":
                await self._delivery.features(job.features, node, feature_transfer.HERE, actor.call.remote)
            running = asyncio.ensure_future(
                getattr(actor, job.method).remote(job.program, reference, *job.arguments)
            )
            running.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([running, job.outcome], return_when=asyncio.FIRST_COMPLETED)
            while not running.done():  # Cancelled. The first signal may come before the program starts.
                await actor.interrupt.remote()
                await asyncio.wait([running], timeout=0.1)
            outcome = running.result()
            if job.method == "turn":
                job.usage.tools += outcome.seconds
            else:
                job.usage.stages += outcome.times
            if job.method == "prepare":
                await self._delivery.features(job.features, node, actor.call.remote, feature_transfer.HERE)
            if not job.outcome.done():
                job.outcome.set_result(outcome)
        except (RayError, OSError) as error:  # The latter if side files are deleted while being sent.
            job.attempts += 1
            if job.attempts == ATTEMPTS and not job.outcome.done():
                job.outcome.set_exception(InfrastructureError(f"{ATTEMPTS} workers failed: {_cause(error)}"))
            if isinstance(error, RayError):
                raise
        finally:
            job.usage.add(time.monotonic() - self._busy.pop(place)[1], bool(group.resources.gpus))
            self._announce()
            if not job.outcome.done():
                group.jobs.put_nowait((place, job))

    def _announce(self) -> None:
        announce(WorkersSnapshot(self.size, tuple(self._busy.values())))


def _cause(error: Exception) -> str:
    cause = getattr(error, "cause", None) or error
    return (str(cause).strip() or type(cause).__name__).splitlines()[0]
