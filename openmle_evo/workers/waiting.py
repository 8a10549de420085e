"""Wait for several jobs at once, and cancel those that are no longer wanted."""

import asyncio
import math
from collections.abc import Awaitable, Iterable, Sequence

from openmle_gym.evaluation.results import FoldResult


async def until_failure(runs: Iterable[Awaitable[FoldResult]]) -> list[FoldResult]:
    """Run these in parallel, and return their results up to the first that fails."""
    tasks = [asyncio.ensure_future(run) for run in runs]
    results = []
    try:
        for task in tasks:
            results.append(await task)
            if results[-1].status != "ok":
                break
    finally:
        for task in tasks:
            task.cancel()
    return results


async def within(seconds: float, tasks: Sequence[asyncio.Task[None]]) -> bool:
    """Wait for the tasks, and raise their errors. Return False if the time ran out first."""
    if not tasks:
        return True
    try:
        ended, late = await asyncio.wait(tasks, timeout=None if math.isinf(seconds) else max(seconds, 0))
        await asyncio.gather(*ended)
        return not late
    finally:
        for task in tasks:
            task.cancel()
