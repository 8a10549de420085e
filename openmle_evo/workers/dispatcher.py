"""Give queued jobs to workers: send each its data, run it, and queue it again if its worker dies."""

import asyncio
import time
from typing import Any

from ray.exceptions import RayError

from openmle_evo.events import WorkersSnapshot, announce
from openmle_evo.workers import feature_transfer
from openmle_evo.workers.delivery import Delivery
from openmle_evo.workers.groups import Group, Job, Place
from openmle_gym.errors import InfrastructureError

ATTEMPTS = 5
LONG_JOB, FOLLOW_UP = 1.0, 0.03
"""After a job of so many seconds, a worker waits for the one that follows from it, which may go first."""


class Dispatcher:
    """Runs the groups' jobs, and tells the live view which are running."""

    def __init__(self, groups: list[Group], delivery: Delivery) -> None:
        self._groups, self._delivery = groups, delivery
        self._busy: dict[Place, tuple[str, float]] = {}

    async def run_next(self, group: Group, actor: Any, node: str) -> None:
        """Wait for the group's next job and run it on this actor. Raise `RayError` if the actor fails."""
        place, job = await group.jobs.get()
        if job.outcome.done():
            return
        began = time.monotonic()
        self._busy[place] = f"{job.dataset.task.name} {job.name}", began
        self.announce()
        try:
            await self._run(job, actor, node)
        except (RayError, OSError) as error:  # The latter if side files are deleted while being sent.
            job.attempts += 1
            if job.attempts == ATTEMPTS and not job.outcome.done():
                job.outcome.set_exception(InfrastructureError(f"{ATTEMPTS} workers failed: {cause(error)}"))
            if isinstance(error, RayError):
                raise
        finally:
            job.usage.add(time.monotonic() - began, bool(group.resources.gpus))
            del self._busy[place]
            self.announce()
            if not job.outcome.done():
                group.jobs.put_nowait((place, job))
        if time.monotonic() - began > LONG_JOB and not group.jobs.empty():
            await asyncio.sleep(FOLLOW_UP)

    def announce(self) -> None:
        announce(WorkersSnapshot(sum(group.size for group in self._groups), tuple(self._busy.values())))

    async def _run(self, job: Job, actor: Any, node: str) -> None:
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


def cause(error: Exception) -> str:
    """Say in a line what went wrong in a worker, without Ray's wrapping."""
    inner = getattr(error, "cause", None) or error
    return (str(inner).strip() or type(inner).__name__).splitlines()[0]
