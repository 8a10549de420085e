"""Prepare a program's features before its job is queued: once, and on all workers together.

This only saves time. A worker that finds rows missing from its cache prepares them itself.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from hashlib import blake2b

from openmle_evo.workers.waiting import until_failure
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows
from openmle_gym.staged import cache
from openmle_gym.staged.times import StageTimes

FEWEST_ROWS = 32
"""A piece has at least this many rows, since each pays for starting."""


class Preparation:
    """Lets one candidate at a time prepare a feature, while those that share it wait."""

    def __init__(self) -> None:
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failures: dict[tuple[str, bytes], FoldResult] = {}

    async def ensure(
        self, key: str, rows: Rows, workers: int, prepare: Callable[[Rows], Awaitable[FoldResult]]
    ) -> FoldResult:
        """Get these rows into the cache. The result has the time that was spent, and any failure."""
        request = key, blake2b(rows.tobytes()).digest()
        async with self._locks[key]:
            if request in self._failures:
                return self._failures[request]
            lacking = await asyncio.to_thread(lambda: cache.missing(cache.pieces(key), rows))
            count = min(max(1, workers), -(-len(lacking) // FEWEST_ROWS))
            results = await until_failure(prepare(lacking[start::count]) for start in range(count))
            last = results[-1] if results else FoldResult("ok", "")
            if last.status != "ok":
                self._failures[request] = replace(last, times=StageTimes())
            return replace(last, times=sum((result.times for result in results), StageTimes()))
