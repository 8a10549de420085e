import asyncio

import pytest

from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from tests.evo.llm.examples import CODE, SIMULATED, Model, context, first_then, in_turn, refused, streamed
from tests.scripted import Raw, Reply, Scripted, error, program

GOOD = program(CODE)
BLIPS = [error(400, "Bad request"), error(403, "Forbidden")]


def failure_of(model, move=None):
    with pytest.raises((InfrastructureError, InputError)) as raised:
        model.propose(move)
    return raised.value


@pytest.mark.parametrize("refusal", [error(500, "Oops"), error(429, "Slow down")])
def test_a_request_that_always_fails_is_given_up(refusal):
    with Scripted(in_turn(*[refusal] * 20, GOOD)) as server:
        model = Model(server.url)
        assert type(failure_of(model)) is InfrastructureError
    assert (len(server.requests), len(model.said), model.log) == (6, 1, [])
    assert refusal.body["error"]["message"] in model.proposer.trouble


def test_replies_that_are_always_cut_are_paid_for_three_times_at_most():
    with Scripted(in_turn(Reply(""), *[Reply("Half a", fault="drop")] * 20, GOOD)) as server:
        model = Model(server.url)
        assert type(failure_of(model)) is InfrastructureError
    assert len(server.requests) == len(model.log) == 3


@pytest.mark.parametrize("blip", BLIPS)
@pytest.mark.parametrize("before", [[], [GOOD]])
def test_a_brief_refusal_costs_no_move(blip, before):
    with Scripted(in_turn(*before, blip, blip, blip, GOOD)) as server:
        assert [result.code for result in Model(server.url).propose_several(2)] == [CODE] * 2


@pytest.mark.parametrize("blip", BLIPS)
def test_a_lasting_refusal_is_bad_input_only_if_the_server_never_answered(blip):
    with Scripted(in_turn(GOOD, blip)) as server:
        resumed = Model(server.url)
        resumed.propose()
        assert type(failure_of(resumed, context(id=8))) is InfrastructureError
        assert type(failure_of(Model(server.url))) is InputError


def test_the_check_outlasts_a_brief_refusal():
    with Scripted(in_turn(*BLIPS, GOOD)) as server:
        Model(server.url, name="alias").check()


def test_the_check_of_a_resumed_run_passes_a_refusal():
    with Scripted(in_turn(GOOD, error(403, "Forbidden"))) as server:
        model = Model(server.url, name="alias")
        model.propose()
        model.check()


@pytest.mark.parametrize("listing", [error(401, "Invalid bearer token"), error(403, "No such scope")])
def test_a_failed_listing_decides_nothing(listing):
    with Scripted(in_turn(GOOD), models=listing) as server:
        Model(server.url).check()
    with Scripted(in_turn(GOOD), models=listing, key="right") as server:
        model = Model(server.url)
        with pytest.raises(InputError, match="OPENMLE_API_KEY"):
            model.check()


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(429, {"code": "Exhausted", "error": "Your team has either used all available credits or ..."}),
        Raw(429, {"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}}),
        error(400, "Your credit balance is too low to access the API"),
        error(402, "Insufficient Balance"),
        error(402, "You requested up to 32768 tokens, but can only afford 12."),
    ],
)
def test_credit_that_is_used_up_is_final(refusal):
    with Scripted(in_turn(refusal, GOOD)) as server:
        assert type(failure_of(Model(server.url))) is PermanentError


@pytest.mark.parametrize(
    ("words", "kind"),
    [("Incorrect API key provided", PermanentError), ("User not found", InfrastructureError)],
)
def test_a_lasting_401_is_final_if_it_blames_the_key(words, kind):
    with Scripted(in_turn(GOOD, error(401, words))) as server:
        model = Model(server.url)
        model.propose()
        assert type(failure_of(model, context(id=8))) is kind


@pytest.mark.parametrize(
    "refusal",
    [
        error(402, "Your requests in flight hold all available credits", **{"Retry-After": "0"}),
        error(402, "Try again", **{"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}),
        Raw(429, [{"error": {"message": "You exceeded your current quota, check your billing details"}}]),
    ],
)
def test_a_refusal_that_only_sounds_final_is_retried(refusal):
    with Scripted(in_turn(refusal, GOOD)) as server:
        assert Model(server.url).propose().code == CODE


@pytest.mark.parametrize("raw", ["Region is closed", '{"error": {"message": "Region is closed"}}'])
def test_the_cause_that_a_gateway_passes_on_is_shown(raw):
    body = {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}
    with Scripted(in_turn(Raw(400, body))) as server:
        assert "Provider returned error: Region is closed" in str(failure_of(Model(server.url)))


def test_a_rate_limit_is_waited_out_while_other_requests_get_through(simulate):
    refusals = iter(range(15))

    async def script(number):
        if bodies[number]["seed"] == 1 and next(refusals, None) is not None:
            return refused(429, "Slow down")
        await asyncio.sleep(5)
        return streamed(GOOD)

    async def work(proposer):
        limited, move = asyncio.create_task(proposer.propose(context(id=0, seed=1))), 0
        while not limited.done():
            await proposer.propose(context(id=(move := move + 1), seed=2))
        return await limited

    bodies = simulate(script)
    assert Model(SIMULATED).run(work).code == CODE


def test_keep_alive_comments_count_as_life(simulate):
    bodies = simulate(first_then([*[30, None] * 4, GOOD], GOOD))
    assert Model(SIMULATED, idle_timeout=60).propose().code == CODE
    assert len(bodies) == 1


def test_keep_alive_comments_do_not_hold_a_request_for_ever(simulate):
    simulate(first_then([30, None] * 1000, GOOD))
    model = Model(SIMULATED, idle_timeout=60)
    assert model.propose().code == CODE
    assert "no answer" in model.log[0].error and model.log[0].seconds == pytest.approx(12 * 60)
