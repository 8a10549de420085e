import asyncio
import math
import socket
import threading

import pytest

from openmle_gym.errors import InfrastructureError, InputError
from tests.evo.llm.examples import CODE, SIMULATED, Model, context, first_then, in_turn, streamed
from tests.scripted import Raw, Reply, Scripted, error, program

GOOD = program(CODE)


def test_a_streamed_reply_is_journalled_with_its_reasoning_and_cost():
    with Scripted(in_turn(Reply(GOOD, reasoning="Let me see."))) as server:
        model = Model(server.url, input_price=2, output_price=10, temperature=0.3, extra={"top_k": 20})
        assert model.propose().code == CODE
    (call,), (request,) = model.log, server.requests
    assert (call.move, call.reply, call.reasoning) == (7, GOOD, "Let me see.")
    assert call.prompt_tokens + call.completion_tokens == model.spend.tokens == server.tokens
    assert call.dollars == pytest.approx((2 * call.prompt_tokens + 10 * call.completion_tokens) / 1e6)
    assert request.body.items() >= {"stream": True, "temperature": 0.3, "top_k": 20}.items()
    assert "top_p" not in request.body


@pytest.mark.parametrize("operator", ["draft", "improve", "debug", "crossover"])
def test_a_script_can_tell_the_operator(operator):
    with Scripted(lambda request: program(CODE, request.operator)) as server:
        assert Model(server.url).propose(context(operator)).plan == operator


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "content",
    [GOOD, [{"type": "thinking", "thinking": []}, {"type": "text", "text": GOOD}], "\ud83d\n" + GOOD],
)
def test_plain_json_parts_and_broken_unicode_are_read(content, stream):
    with Scripted(in_turn(Reply(content, stream=stream))) as server:
        model = Model(server.url)
        assert model.propose().code == CODE
    assert model.log[0].reply.encode()


def test_missing_usage_is_estimated():
    with Scripted(in_turn(Reply(GOOD, usage=False))) as server:
        model = Model(server.url)
        assert model.propose().code == CODE
    assert len(GOOD) / 4 < model.log[0].completion_tokens < len(GOOD) / 2
    assert model.log[0].prompt_tokens > len(server.requests[0].prompt) / 4


@pytest.mark.parametrize("empty", [Reply(None), Raw(200, {"choices": []}), Raw(200, {})])
def test_an_empty_reply_is_retried_a_few_times(empty):
    with Scripted(in_turn(empty, empty, empty, empty, GOOD)) as server:
        model = Model(server.url)
        assert [result.code for result in model.propose_several(2)] == ["", CODE]
    assert [call.move for call in model.log] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("reply", [Reply("", f"Say\n{GOOD}", "length"), Reply(GOOD[:-9], finish="length")])
def test_cut_off_replies_run_nothing_are_counted_and_are_pointed_out(reply):
    with Scripted(in_turn(reply)) as server:
        model = Model(server.url)
        assert not any(result.code for result in model.propose_several(5))
    assert len(server.requests) == 5
    assert model.spend.tokens == server.tokens
    (line,) = model.said
    assert "output_limit" in line


def test_a_server_that_ignores_the_output_limit_is_cut_off():
    with Scripted(in_turn("x" * 100_000)) as server:
        model = Model(server.url, output_limit=100)
        assert "cut off" in model.propose().plan
    assert len(model.log[0].reply) < 2000


def test_a_server_that_silently_drops_prompt_is_pointed_out():
    body = {"choices": [{"message": {"content": GOOD}}], "usage": {"prompt_tokens": 2048}}
    with Scripted(in_turn(Raw(200, body))) as server:
        model = Model(server.url)
        model.propose(context("improve", code=CODE * 200))
    assert "only part of each prompt" in model.said[0]


@pytest.mark.parametrize("field", ["temperature", "max_tokens", "seed", "stream_options", "stream"])
def test_a_refused_field_is_adapted_to_once(field):
    def script(request):
        return error(400, f"Unsupported parameter: '{field}'.") if field in request.body else GOOD

    with Scripted(script) as server:
        model = Model(server.url, temperature=0.5, output_limit=900)
        assert [result.code for result in model.propose_several(3)] == [CODE] * 3
    assert (len(server.requests), len(model.log)) == (4, 3)
    assert server.requests[-1].body["max_completion_tokens" if field == "max_tokens" else "max_tokens"] == 900


def test_requests_refused_together_make_one_change():
    everyone = threading.Barrier(4)

    def script(request):
        if "max_tokens" not in request.body:
            return GOOD
        everyone.wait()
        return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")

    with Scripted(script) as server:
        Model(server.url).run(lambda it: asyncio.gather(*(it.propose(context(id=i)) for i in range(4))))
    assert ["max_completion_tokens" in request.body for request in server.requests[4:]] == [True] * 4


def test_an_output_limit_that_is_too_large_is_lowered():
    refusal = error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]")
    with Scripted(lambda request: refusal if request.body["max_tokens"] > 8192 else GOOD) as server:
        Model(server.url).propose_several(2)
    assert [request.body["max_tokens"] for request in server.requests] == [32768, 8192, 8192]


def test_a_refused_system_message_is_merged():
    with Scripted(in_turn(error(400, "System role not supported"), GOOD)) as server:
        assert Model(server.url).propose().code == CODE
    first, second = server.requests
    assert second.body["messages"] == [{"role": "user", "content": first.prompt}]


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "This model's maximum context length is 4096 tokens. Your messages have 5000."),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(500, "the request exceeds the available context size"),
        Raw(400, {"detail": "The prompt has 16696 tokens, but the model takes at most 8192."}),
        Raw(413, "<html>Too large</html>"),
    ],
)
def test_parents_that_overflow_are_never_resent_unchanged(refusal):
    with Scripted(lambda request: refusal if len(request.prompt) > 9000 else GOOD) as server:
        skipped = Model(server.url).propose(context("crossover", code=CODE * 50))
        assert (skipped.code, "too long" in skipped.plan) == ("", True)
        assert Model(server.url).propose(context("debug", code=CODE * 20, log="x" * 5000)).code == CODE
    prompts = [request.prompt for request in server.requests]
    assert len(prompts) == len(set(prompts)) > 2


def test_a_stated_context_size_bounds_later_requests():
    def script(request):
        fits = len(request.prompt) // 4 + request.body["max_tokens"] <= 4096
        return (
            GOOD if fits else error(400, "The maximum context length is 4096 tokens, prompt and completion.")
        )

    with Scripted(script) as server:
        assert [result.code for result in Model(server.url).propose_several(3)] == [CODE] * 3
    assert len(server.requests) == 4


def test_a_context_too_small_for_any_move_is_bad_input():
    with Scripted(in_turn(GOOD)) as server, pytest.raises(InputError, match="too small"):
        Model(server.url, context_size=600).propose()
    assert not server.requests


def test_an_outage_is_said_once_and_waited_out():
    outage = [error(429, "Slow down"), error(503, "Loading"), Raw(200, {"error": "busy"}), error(404, "Gone")]
    with Scripted(in_turn(GOOD, *outage, GOOD)) as server:
        model = Model(server.url)
        assert [result.code for result in model.propose_several(2)] == [CODE] * 2
    down, up = model.said
    assert "429: Slow down" in down
    assert "answers again" in up
    assert (model.proposer.trouble, len(model.log)) == ("", 2)


def test_a_server_that_restarts_is_found_again():
    async def work(proposer):
        with pytest.raises(InfrastructureError, match="cannot connect"):
            await proposer.propose(context())
        with Scripted(in_turn(GOOD), port=server.server_port):
            return await proposer.propose(context())

    with Scripted(in_turn(GOOD)) as server:
        model = Model(server.url)
    assert model.run(work).code == CODE
    assert len(model.log) == 1


def test_a_reply_that_breaks_off_is_paid_for_and_asked_again():
    with Scripted(in_turn(Reply(program("import wrong"), fault="drop"), GOOD)) as server:
        model = Model(server.url)
        assert model.propose().code == CODE
    assert model.log[0].error and model.log[0].completion_tokens > 0


def test_a_reply_that_goes_silent_is_paid_for_and_asked_again(simulate):
    simulate(first_then([program("import wrong"), math.inf], GOOD))
    model = Model(SIMULATED)
    assert model.propose().code == CODE
    assert model.log[0].error and model.log[0].completion_tokens > 0


def test_retry_after_is_respected():
    with Scripted(in_turn(error(429, "Slow down", **{"Retry-After": "100"}), GOOD)) as server:
        model = Model(server.url)
        model.cancel_after(99)
    assert len(server.requests) == 1
    assert "Slow down" in model.proposer.trouble


def test_a_cancelled_call_is_counted_and_a_later_life_asks_again(simulate):
    simulate(first_then(["Half a", math.inf], GOOD))
    model = Model(SIMULATED)
    model.cancel_after(1)
    assert (model.log[0].error, "no complete reply" in model.proposer.trouble) == ("cancelled", True)
    assert model.spend.tokens >= model.log[0].prompt_tokens > 0
    assert model.propose().code == CODE


def test_a_reply_that_was_paid_for_is_not_asked_for_again():
    with Scripted(in_turn(GOOD)) as server:
        model = Model(server.url)
        assert model.propose() == model.propose()
    assert len(server.requests) == len(model.log) == 1


def test_concurrency_is_bounded(simulate):
    async def script(_):
        return streamed(10, GOOD)

    async def work(proposer):
        together = asyncio.gather(*(proposer.propose(context(id=i)) for i in range(6)))
        await asyncio.sleep(9)
        assert len(bodies) == 2
        await together

    bodies = simulate(script)
    Model(SIMULATED, concurrency=2).run(work)
    assert len(bodies) == 6


@pytest.mark.parametrize("models", [("scripted",), None])
def test_the_check_uses_up_no_reply(models):
    with Scripted(in_turn(GOOD), models=models) as server:
        Model(server.url).check()
    assert not server.requests


@pytest.mark.parametrize("models", [("scripted",), None])
def test_the_check_finds_a_wrong_key_and_a_wrong_path(models):
    with Scripted(in_turn(GOOD), models=models, key="right") as server:
        with pytest.raises(InputError, match="OPENMLE_API_KEY"):
            Model(server.url).check()
        with pytest.raises(InputError, match="/v1"):
            Model(server.url.removesuffix("/v1")).check()


def test_the_check_finds_an_unknown_model():
    with Scripted(in_turn(error(404, "No such model"))) as server, pytest.raises(InputError, match="serves"):
        Model(server.url, name="typo").check()


def test_the_check_pays_little_for_a_name_that_is_served_but_not_listed():
    with Scripted(in_turn("Hello")) as server:
        model = Model(server.url, name="alias")
        model.check()
    assert server.requests[0].body["max_tokens"] == 16
    assert len(model.log) == 1


def test_the_check_finds_a_refused_connection():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot connect"):
            Model(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1").check()
