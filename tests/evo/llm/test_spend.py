import asyncio
import itertools
import math
import random
from contextlib import suppress

import pytest

from openmle_evo.llm.caps import CapReached, Spend
from openmle_gym.errors import InfrastructureError, InputError
from tests.evo.llm.examples import CODE, SIMULATED, Model, context, first_then, in_turn, refused, streamed
from tests.scripted import Raw, Reply, Scripted, error, program

PRICES = {"input_price": 3, "output_price": 15}


def costliest(request):
    """Every other reply is empty, so it is retried, and all use every token that they could."""
    usage = {"prompt_tokens": len(request.prompt.encode()), "completion_tokens": request.body["max_tokens"]}
    message = {"content": program(CODE) if request.number % 2 else None}
    return Raw(200, {"choices": [{"message": message}], "usage": usage})


def spend_all(model):
    ids = itertools.count()

    async def until_exhausted(proposer):
        with pytest.raises(CapReached):
            while True:
                with suppress(InfrastructureError):
                    await proposer.propose(context(id=next(ids)))

    model.run(lambda proposer: asyncio.gather(*(until_exhausted(proposer) for _ in range(16))))


@pytest.mark.parametrize("script", [costliest, in_turn(program(CODE)), in_turn(Reply("x", fault="drop"))])
def test_the_money_cap_is_hard_and_nearly_all_used(script):
    with Scripted(script) as server:
        model = Model(server.url, Spend(None, 0.2, dollars=0.05), output_limit=2000, **PRICES)
        spend_all(model)
    assert 0.18 < model.spend.dollars <= 0.2
    assert sum(call.dollars for call in model.log) == pytest.approx(model.spend.dollars - 0.05)
    assert len(model.log) == len(server.requests)


@pytest.mark.parametrize("script", [costliest, in_turn(program(CODE))])
def test_a_token_cap_below_the_output_limit_is_hard_and_still_used(script):
    with Scripted(script) as server:
        model = Model(server.url, Spend(20_000, None))
        spend_all(model)
    assert 15_000 < model.spend.tokens <= 20_000


@pytest.mark.parametrize("seed", range(3))
def test_the_cap_holds_against_a_server_that_bills_all_that_it_does_not_report(seed):
    billed = []
    unreported = [Reply("x", fault="drop"), Reply("", fault="drop"), Reply(program(CODE), usage=False)]
    free = [error(500, "Oops"), error(429, "Slow down")]

    def script(request):
        reply = random.Random(f"{seed} {request.number}").choice([*unreported, *free, costliest(request)])
        if reply not in free:
            billed.append(3 * len(request.prompt.encode()) + 15 * request.body["max_tokens"])
        return reply

    with Scripted(script) as server:
        spend_all(Model(server.url, Spend(None, 0.5), output_limit=2000, **PRICES))
    assert 0.45 < sum(billed) / 1e6 <= 0.5


def test_a_call_given_up_in_silence_is_charged_its_reservation(simulate):
    bodies = simulate(first_then([math.inf], program(CODE)))
    model = Model(SIMULATED, Spend(10**6, None))
    model.propose()
    assert model.log[0].completion_tokens == bodies[0]["max_tokens"]


@pytest.mark.parametrize(("seconds", "charged"), [(1, False), (60, True)])
def test_a_gateway_that_times_out_late_is_charged_for(simulate, seconds, charged):
    async def script(number):
        await asyncio.sleep(seconds)
        return streamed(program(CODE)) if number else refused(504, "Late")

    bodies = simulate(script)
    model = Model(SIMULATED, Spend(10**6, None))
    model.propose()
    assert [call.completion_tokens for call in model.log if call.error] == [bodies[0]["max_tokens"]] * charged


def test_with_no_cap_a_broken_call_is_reported_at_what_was_seen():
    with Scripted(in_turn(Reply("x" * 300, fault="drop"), program(CODE))) as server:
        model = Model(server.url, **PRICES)
        model.propose()
    assert model.log[0].completion_tokens == 100


def test_room_is_kept_for_a_server_that_reasons_beyond_the_reply_limit():
    def script(request):
        usage = {"prompt_tokens": 600, "completion_tokens": request.body["max_tokens"] + 9000}
        return Raw(200, {"choices": [{"message": {"content": program(CODE)}}], "usage": usage})

    with Scripted(script) as server:
        model = Model(server.url, Spend(50_000, None), output_limit=1000)
        with pytest.raises(CapReached):
            model.propose_several(10)
    assert 40_000 < model.spend.tokens <= 50_000


def test_a_cancelled_call_is_charged_for_its_time_and_gives_back_the_rest(simulate):
    async def work(proposer):
        hanging, waiting = (asyncio.create_task(proposer.propose(context(id=id))) for id in range(2))
        await asyncio.sleep(1)
        assert len(bodies) == 1
        hanging.cancel()
        return await waiting

    bodies = simulate(first_then(["x", math.inf], program(CODE)))
    model = Model(SIMULATED, Spend(30_000, None))
    assert model.run(work).code == CODE
    assert 100 < model.log[0].completion_tokens < bodies[0]["max_tokens"]


def test_a_free_model_goes_on_when_the_money_is_spent():
    with Scripted(in_turn(program(CODE))) as server:
        model = Model(server.url, Spend(None, 1, dollars=1), input_price=0, output_price=0)
        assert model.propose().code == CODE


def test_a_money_cap_needs_prices():
    with Scripted(in_turn("")) as server, pytest.raises(InputError, match="output_price"):
        Model(server.url, Spend(None, 5), input_price=1).check()


def test_under_a_cap_no_request_goes_without_an_output_limit():
    def script(request):
        limits = request.body.keys() & {"max_tokens", "max_completion_tokens"}
        return error(400, f"Unknown field {limits.pop()}") if limits else program(CODE)

    with Scripted(script) as server:
        assert Model(server.url).propose().code == CODE
        with pytest.raises(InputError, match="max_completion_tokens"):
            Model(server.url, Spend(50_000, None)).propose()
