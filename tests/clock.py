"""A simulated clock, so that a test can go through hours, and has the same outcome on any machine."""

import asyncio
import selectors
import time

from openmle_evo.llm.client import Client

PATIENCE = 300
"""Real seconds. The limit only keeps a broken test from hanging."""


class FastClock:
    """While in force, only waiting takes time: where the event loop would sleep until a timer, the clock jumps.

    Work takes none, and work for a thread is done in the loop. While a real server is being asked, the clock
    stands still, unless `servers` has been set to false.
    """

    def __init__(self, monkeypatch):
        self.now, self.requests, self.servers = 1000.0, 0, True
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(
            asyncio.events, "new_event_loop", lambda: asyncio.SelectorEventLoop(_Selector(self))
        )
        monkeypatch.setattr(asyncio, "to_thread", _in_the_loop)
        for name in ("models", "native", "complete"):
            monkeypatch.setattr(Client, name, self._counted(getattr(Client, name)))

    def _counted(self, ask):
        async def counted(*arguments):
            self.requests += 1
            try:
                return await ask(*arguments)
            finally:
                self.requests -= 1

        return counted


async def _in_the_loop(function, *arguments, **options):
    await asyncio.sleep(0)
    return function(*arguments, **options)


class _Selector(selectors.DefaultSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        if (events := super().select(0)) or timeout == 0:
            return events
        if timeout is None or (self._clock.servers and self._clock.requests):
            events = super().select(PATIENCE)
            assert events, "waited in vain"
        else:
            self._clock.now += timeout + 1e-6  # As on a real clock, a timer is never early.
        return events
