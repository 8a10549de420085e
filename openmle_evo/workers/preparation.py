"""Prepare a program's features before its job is queued: once, and on all workers together.

This only saves time. A worker that finds rows missing from its cache prepares them itself.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from hashlib import blake2b

import numpy as np

from openmle_evo.workers.waiting import until_failure
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows
from openmle_gym.sandbox.base import Limits
from openmle_gym.staged import cache
from openmle_gym.staged.times import StageTimes

FEWEST_ROWS = 32
"""A piece has at least this many rows, since each pays for starting."""
SHORTEST_PIECE = 20.0
"""Once a feature's pace is known, a piece takes about this long or `seconds`, so other jobs get turns."""
STARTS = 5
"""A piece also takes about this many times as long as starting it does."""
HOPELESS = 1.3
"""A feature is given up as soon as it is heading for this many times its limit."""

Prepare = Callable[[Rows], Awaitable[FoldResult]]


class Pace:
    """What a feature's pieces have taken: some time to start, as to load a model, and some for each row."""

    def __init__(self) -> None:
        self.pieces: list[tuple[float, float]] = []
        """The rows and seconds of each."""

    def per_row(self) -> float | None:
        """Estimate a row's seconds, without starting. None until two pieces differ enough in size to tell."""
        (few, short), (many, long) = min(self.pieces), max(self.pieces)
        return min(max(long - short, 0) / (many - few), self._average()) if many >= 1.5 * few else None

    def rows_for(self, seconds: float) -> float:
        """Size a piece to take about `seconds`, or longer if starting may be slow."""
        if not self.pieces or not self._average():
            return math.inf
        (few, short), per_row = min(self.pieces), self.per_row()
        least = 2 * short if per_row is None else STARTS * (short - few * per_row)
        return max(seconds, least) / self._average()

    def _average(self) -> float:
        return min(seconds / rows for rows, seconds in self.pieces)


class Preparation:
    """Lets one candidate at a time prepare a feature, while those that share it wait."""

    def __init__(self) -> None:
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failures: dict[tuple[str, bytes], FoldResult] = {}
        self._paces: dict[str, Pace] = defaultdict(Pace)

    async def ensure(
        self, key: str, rows: Rows, workers: int, limits: Limits, prepare: Prepare
    ) -> FoldResult:
        """Get these rows into the cache. The result has the time that was spent, and any failure."""
        request = key, blake2b(rows.tobytes()).digest()
        async with self._locks[key]:
            if request in self._failures:
                return self._failures[request]
            lacking = await asyncio.to_thread(lambda: cache.missing(cache.pieces(key), rows))
            result = await self._in_rounds(key, lacking, max(1, workers), limits, prepare)
            if result.status != "ok":
                self._failures[request] = replace(result, times=StageTimes())
            return result

    async def _in_rounds(
        self, key: str, rows: Rows, workers: int, limits: Limits, prepare: Prepare
    ) -> FoldResult:
        """Give each worker a piece at a time. The time limit holds for all the rounds together."""
        limit, piece = limits.prepare_seconds or limits.seconds, max(SHORTEST_PIECE, limits.aim)
        last, times, spent, pace = FoldResult("ok", ""), StageTimes(), 0.0, self._paces[key]
        while len(rows) and last.status == "ok":
            rounds = max(1, math.floor(len(rows) / workers / pace.rows_for(piece)))
            now, rows = np.split(rows, [math.ceil(len(rows) / rounds)])
            count = min(workers, math.ceil(len(now) / FEWEST_ROWS))
            results = await until_failure(prepare(now[start::count]) for start in range(count))
            last, times = results[-1], sum((result.times for result in results), times)
            seconds = max(result.times.total for result in results)
            spent += seconds
            if last.status != "ok":
                break
            pace.pieces.append((len(now) / count, seconds))
            needed = spent + len(rows) * (pace.per_row() or 0) / workers
            if len(rows) and seconds > piece / 2 and needed > HOPELESS * limit:
                log = (
                    f"{last.log}\n[A prepare_ function would take {needed:.0f} s; its limit is {limit:.0f} s]"
                )
                last = FoldResult("timeout", log.lstrip())
        return replace(last, times=times)
