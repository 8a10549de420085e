"""Keep as many workers as the cluster has room for, and replace those that die."""

import asyncio
import contextlib
from typing import Any

import ray
from ray.exceptions import RayError

from openmle_evo.settings.search import Compute
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.delivery import Delivery
from openmle_evo.workers.demand import Demand
from openmle_evo.workers.dispatcher import Dispatcher, cause
from openmle_evo.workers.groups import Group
from openmle_evo.workers.resources import counts
from openmle_evo.workers.worker import Worker
from openmle_gym.errors import InfrastructureError, PermanentError
from openmle_gym.sandbox.base import Environment, SandboxSettings
from openmle_gym.system.logs import logger

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0


class Supervisor:
    """Runs the groups' workers. The first to start in the first group sets `environment`."""

    def __init__(
        self,
        cluster: Cluster,
        sandbox: SandboxSettings,
        groups: list[Group],
        delivery: Delivery,
        environment: asyncio.Future[Environment],
    ) -> None:
        self._cluster, self._sandbox, self._groups = cluster, sandbox, groups
        self._delivery, self._environment = delivery, environment
        self._dispatcher = Dispatcher(groups, delivery)
        self._trouble = ""
        """Why the last worker was lost, until one runs a job again."""

    async def run(self, compute: Compute) -> None:
        """Go on until cancelled, or until workers cannot start. Restart the private node if it dies."""
        first = self._groups[0].resources
        # An autoscaler's node types need not state their memory, and then no request for some fits them.
        demand = Demand(first.cpus, first.gpus, compute.memory or 0)
        try:
            await self._resize()
            while True:
                self._start_workers()
                self._dispatcher.announce()
                if compute.workers and not self._cluster.private:
                    demand.ask(compute.workers - sum(group.size for group in self._groups))
                ended, _ = await asyncio.wait(self._workers(), timeout=1, return_when=asyncio.FIRST_COMPLETED)
                for worker in ended:
                    worker.result()
                if self._cluster.died:
                    logger.info("Ray died. Starting it again.")
                    await self._stop_workers()
                    self._delivery.references.clear()
                    await self._cluster.connect()
                elif not self._cluster.private:
                    await self._resize()
        finally:
            await self._stop_workers()
            demand.ask(0)

    async def _resize(self) -> None:
        machines = await asyncio.to_thread(self._cluster.machines)
        sizes = counts([group.resources for group in self._groups], machines)
        for group, size in zip(self._groups, sizes, strict=True):
            group.size = size
        first, last = self._groups[0], self._groups[-1]
        while last is not first and not last.size and not last.jobs.empty():
            first.jobs.put_nowait(last.jobs.get_nowait())

    def _workers(self) -> list[asyncio.Task[None]]:
        return [worker for group in self._groups for worker in group.workers]

    def _start_workers(self) -> None:
        for group in self._groups:
            numbers = range(len(group.workers), group.size)
            group.workers += [asyncio.create_task(self._work(group, number)) for number in numbers]
            if numbers and not self._cluster.private:
                break  # Ray places the GPU workers first, or the others might take their cores.

    async def _stop_workers(self) -> None:
        for worker in self._workers():
            worker.cancel()
        await asyncio.gather(*self._workers(), return_exceptions=True)
        for group in self._groups:
            group.workers.clear()

    async def _work(self, group: Group, number: int) -> None:
        """Keep one actor alive and fed. One for which the cluster has no room waits until there is."""
        pause, resources, claimed = FIRST_PAUSE, group.resources, self._cluster.claimed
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
                node, environment, notes = await actor.start.remote(self._sandbox, resources.cores, own)
                started = True
                if group is self._groups[0] and not self._environment.done():
                    self._environment.set_result(environment)
                    for note in notes:
                        logger.info(note)
                while True:
                    await self._dispatcher.run_next(group, actor, node)
                    pause, self._trouble = FIRST_PAUSE, ""
            except RayError as error:
                why = cause(error)
                if isinstance(error, PermanentError) and not started:
                    raise InfrastructureError(why) from error
                if not self._environment.done() and pause > FIRST_PAUSE:
                    raise InfrastructureError(f"No worker could start: {why}") from error
                if why != self._trouble:
                    logger.info(f"A worker was lost and its work will be run again: {why}")
                self._trouble = why
            finally:
                if started and not self._cluster.died:
                    with contextlib.suppress(RayError, TimeoutError):
                        await asyncio.wait_for(actor.close.remote(), 2)
                del actor  # Ray ends an actor to which nothing refers.
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
