import json
import os

import httpx2
import pytest

from tests.clock import FastClock


@pytest.fixture(autouse=True)
def no_ambient_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name in ("OPENMLE_API_KEY", "OPENMLE_BASE_URL"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


@pytest.fixture
def simulate(clock, monkeypatch):
    """Serve requests in the event loop, where a server's sleeps pass on the simulated clock.

    `script` is a coroutine from a request's number to its response. Gives the list of the requests' bodies.
    """

    def simulate(script):
        async def handle(_, request):
            bodies.append(json.loads(request.content))
            return await script(len(bodies) - 1)

        bodies, clock.servers = [], False
        monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", handle)
        return bodies

    return simulate
