import asyncio
import random
import threading
import time
from statistics import fmean

import pytest

from openmle_evo.llm.throttle import Throttle
from tests.evo.llm.examples import CODE, SIMULATED, Model, context, streamed
from tests.scripted import Scripted, error, program

GOOD = program(CODE)


def all_at_once(model, count):
    async def work(proposer):
        return await asyncio.gather(*(proposer.propose(context(id=move)) for move in range(count)))

    return [result.code for result in model.run(work)]


def simulated(slots, seed, replies=1000, loading=0):
    """The time and the limit at each reply of a busy server that works on `slots` requests and queues the rest.

    A reply takes about a minute, once the model has loaded. Lengths vary tenfold, and speeds twofold.
    """
    rng, throttle, free, history = random.Random(seed), Throttle(32), asyncio.Semaphore(slots), []
    loaded = time.monotonic() + loading

    async def ask():
        async with throttle.slot() as slot:
            sent, tokens = time.monotonic(), rng.randint(500, 5000)
            async with free:
                await asyncio.sleep(max(loaded - time.monotonic(), 0) + 1 + tokens / rng.uniform(35, 70))
            throttle.answered(slot, tokens, time.monotonic() - sent)
            history.append((time.monotonic() - loaded, throttle.limit))

    async def all_of_them():
        await asyncio.gather(*(ask() for _ in range(replies)))

    asyncio.run(all_of_them())
    return history


@pytest.mark.parametrize(("loading", "replies"), [(0, 1000), (300, 100)])
@pytest.mark.parametrize("slots", [1, 4])
def test_the_limit_stays_near_what_the_server_works_on_at_once(slots, loading, replies):
    limits = [limit for seed in range(3) for _, limit in simulated(slots, seed, replies, loading)]
    assert 1.5 * slots < fmean(limits) < 3 * slots


def test_the_limit_soon_reaches_the_most_on_a_server_that_scales():
    for seed in range(5):
        history = simulated(1000, seed, replies=400)
        assert next(now for now, limit in history if limit == 32) < 5 * 60
        assert fmean(limit for _, limit in history[50:]) > 30


@pytest.mark.parametrize("loading", [0, 5, 300])
@pytest.mark.parametrize("first_arrivals", [(0, 1, 2, 3), (3, 2, 1, 0)])
def test_few_requests_wait_at_a_server_that_answers_one_at_a_time(simulate, loading, first_arrivals):
    turn, waiting, queues = asyncio.Lock(), set(), []

    async def script(number):
        await asyncio.sleep(first_arrivals[number] / 100 if number < 4 else 0)
        waiting.add(number)
        queues.append(len(waiting))
        async with turn:
            await asyncio.sleep(5 + loading * (first_arrivals[0] == number))
        waiting.remove(number)
        return streamed(GOOD)

    simulate(script)
    model = Model(SIMULATED)
    assert all_at_once(model, 24) == [CODE] * 24
    assert max(queues) <= 8
    assert model.proposer.concurrency == 2


def test_a_server_that_scales_gets_all_the_requests_allowed(simulate):
    async def script(_):
        return streamed(5, GOOD)

    simulate(script)
    model = Model(SIMULATED, concurrency=16)
    all_at_once(model, 40)
    assert model.proposer.concurrency == 16


def test_a_full_shared_cache_means_fewer_requests_at_once_and_the_same_prompt():
    together = threading.Barrier(4)

    def script(request):
        if request.number >= 4:
            return GOOD
        together.wait()
        return error(500, "Context size has been exceeded.")

    with Scripted(script) as server:
        model = Model(server.url)
        assert all_at_once(model, 4) == [CODE] * 4
    assert model.proposer.concurrency == 2
    assert len({request.prompt for request in server.requests}) == 1
