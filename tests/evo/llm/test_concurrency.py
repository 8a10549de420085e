import asyncio
import heapq
import random
import threading
import time
from statistics import fmean

import pytest

from tests.evo.llm.examples import CODE, Model, context
from tests.scripted import Scripted, error, program

GOOD = program(CODE)


def all_at_once(model, count):
    async def work(proposer):
        return await asyncio.gather(*(proposer.propose(context(id=move)) for move in range(count)))

    return [result.code for result in model.run(work)]


def simulated(slots, seed, replies=1000):
    """The time and the limit at each reply of a busy server that works on `slots` requests and queues the rest.

    A reply takes about a minute. Lengths vary tenfold, and speeds twofold.
    """
    from openmle_evo.llm.throttle import Slot, Throttle

    rng, throttle, now = random.Random(seed), Throttle(32), 0.0
    free, flying, history = [0.0] * slots, [], []
    for _ in range(replies):
        while len(flying) < throttle.limit:
            tokens = rng.randint(500, 5000)
            end = max(heapq.heappop(free), now) + 1 + tokens / rng.uniform(35, 70)
            heapq.heappush(free, end)
            heapq.heappush(flying, (end, now, tokens, len(flying) + 1))
        now, sent, tokens, position = heapq.heappop(flying)
        throttle.answered(Slot(position), tokens, now - sent)
        history.append((now, throttle.limit))
    return history


@pytest.mark.parametrize("slots", [1, 4])
def test_the_limit_stays_near_what_the_server_works_on_at_once(slots):
    limits = [limit for seed in range(3) for _, limit in simulated(slots, seed)]
    assert 1.5 * slots < fmean(limits) < 3 * slots


def test_the_limit_soon_reaches_the_most_on_a_server_that_scales():
    for seed in range(5):
        history = simulated(1000, seed, replies=400)
        assert next(now for now, limit in history if limit == 32) < 5 * 60
        assert fmean(limit for _, limit in history[50:]) > 30


@pytest.mark.slow
def test_few_requests_wait_at_a_server_that_answers_one_at_a_time():
    turn, waiting, queues = threading.Lock(), set(), []

    def script(request):
        waiting.add(request.number)
        queues.append(len(waiting))
        with turn:
            time.sleep(0.25)
        waiting.remove(request.number)
        return GOOD

    with Scripted(script) as server:
        model = Model(server.url)
        all_at_once(model, 16)
    assert max(queues) <= 8
    assert model.proposer.concurrency <= 4


@pytest.mark.slow
def test_a_server_that_scales_gets_all_the_requests_allowed():
    with Scripted(lambda _: GOOD, delay=0.5) as server:
        model = Model(server.url, concurrency=16)
        all_at_once(model, 40)
    assert model.proposer.concurrency == 16


def test_a_full_shared_cache_means_fewer_requests_at_once_and_the_same_prompt():
    together = threading.Barrier(4)

    def script(request):
        if request.number >= 4:
            return GOOD
        together.wait(20)
        return error(500, "Context size has been exceeded.")

    with Scripted(script) as server:
        model = Model(server.url)
        assert all_at_once(model, 4) == [CODE] * 4
    assert model.proposer.concurrency == 2
    assert len({request.prompt for request in server.requests}) == 1
