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
    replies_before: int
    tokens_before: int
    """Like `replies_before`, how many the server had given when this request was sent."""
    peak: int = 0
    """The most that were in flight during it."""


@dataclass(frozen=True)
class _Sample:
    """The tokens that the server wrote in some seconds, with so many requests in flight."""

    load: int
    tokens: int
    seconds: float
    cold: bool
    """The request was sent before any reply, so it may have waited for the model to load."""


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
        self._samples: deque[_Sample] = deque(maxlen=MEMORY)
        self._replies = self._tokens = 0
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
        slot = Slot(len(self._slots) + 1, self._replies, self._tokens)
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
        if not self._adaptive:
            return
        self._replies, self._tokens = self._replies + 1, self._tokens + tokens
        # If as many replies came as it had requests ahead, as in a queue, their tokens need no estimate.
        in_turn = self._replies - slot.replies_before == slot.position
        written = self._tokens - slot.tokens_before if in_turn else slot.position * tokens
        self._samples.append(_Sample(slot.position, written, max(seconds, INSTANT), not slot.replies_before))
        self._ceiling += 1 / RECOVERY
        self._limit = min(self._target(), self.limit + STEP)

    def overloaded(self, slot: Slot) -> None:
        """Halve the load that failed. Requests that fail together halve it once."""
        if self._adaptive and slot.peak > 1:
            self._ceiling = min(self._ceiling, slot.peak // 2)

    def _target(self) -> int:
        totals: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for sample in [one for one in self._samples if not one.cold] or self._samples:
            total = totals[1 << (sample.load - 1).bit_length()]
            total[0] += sample.tokens
            total[1] += sample.seconds
        throughput = {load: tokens / seconds for load, (tokens, seconds) in totals.items()}
        enough = min(load for load, rate in throughput.items() if rate >= NEARLY * max(throughput.values()))
        if enough == max(throughput):
            return max(2 * enough, START)
        # If no lighter load is remembered, try one: otherwise the limit could only creep up.
        return enough // 2 if 1 < enough == min(throughput) else 2 * enough
