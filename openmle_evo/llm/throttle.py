"""Adaptive concurrency: keep more requests in flight only while that raises the server's throughput."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

START = 4
STEP = 2
"""The most that one reply raises the limit by, so that one lucky reply does not fill a queue."""
NEARLY = 0.75
"""This share of the best throughput is as good as the best."""
MEMORY = 200
"""The replies that are remembered. As older ones are forgotten, other limits are tried again."""
INSTANT = 0.25
"""Seconds below which a reply's time is noise."""
RECOVERY = 20
"""The replies that earn back one request after the server was overloaded."""


@dataclass(eq=False)
class Slot:
    """One request's place among those in flight."""

    position: int
    """The requests in flight when this one was sent, itself included."""
    peak: int = 0
    """The most that were in flight during it."""


class Throttle:
    """A semaphore whose limit moves between 1 and `most`. If not `adaptive`, it starts and stays at `most`.

    By Little's law, a reply's speed times its position estimates the server's throughput at that load.
    Loads are grouped by powers of two, and the limit is twice the least that gives nearly the best.
    """

    def __init__(self, most: int, adaptive: bool = True) -> None:
        self.most = most
        self._adaptive = adaptive
        self._limit = START if adaptive else most
        self._ceiling = float(most)
        self._replies: deque[tuple[int, int, float]] = deque(maxlen=MEMORY)
        self._slots: set[Slot] = set()
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def limit(self) -> int:
        return min(self._limit, int(self._ceiling), self.most)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Slot]:
        """Wait until another request may be sent. Report how it went inside the block."""
        async with self._turn:
            while len(self._slots) >= self.limit:
                self._freed.clear()
                await self._freed.wait()
        slot = Slot(len(self._slots) + 1)
        self._slots.add(slot)
        for other in self._slots:
            other.peak = max(other.peak, slot.position)
        try:
            yield slot
        finally:
            self._slots.remove(slot)
            self._freed.set()

    def answered(self, slot: Slot, tokens: int, seconds: float) -> None:
        """Learn from a reply's speed, and move the limit."""
        if self._adaptive:
            self._replies.append((slot.position, tokens, max(seconds, INSTANT)))
            self._ceiling += 1 / RECOVERY
            self._limit = min(self._target(), self.limit + STEP)

    def overloaded(self, slot: Slot) -> None:
        """Halve the load that failed. Requests that fail together halve it once."""
        if self._adaptive and slot.peak > 1:
            self._ceiling = min(self._ceiling, slot.peak // 2)

    def _target(self) -> int:
        totals: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for position, tokens, seconds in self._replies:
            total = totals[1 << (position - 1).bit_length()]
            total[0] += position * tokens
            total[1] += seconds
        throughput = {load: tokens / seconds for load, (tokens, seconds) in totals.items()}
        enough = min(load for load, rate in throughput.items() if rate >= NEARLY * max(throughput.values()))
        if enough == max(throughput):
            return max(2 * enough, START)
        # If no lighter load is remembered, try one: otherwise the limit could only creep up.
        return enough // 2 if 1 < enough == min(throughput) else 2 * enough
