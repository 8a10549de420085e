import pytest

from openmle_evo.records.context import Brief
from openmle_gym.errors import InfrastructureError
from tests.evo.llm.examples import BRIEF, CODE, Model, context, in_turn
from tests.scripted import Raw, Scripted, error, program

GOOD = program(CODE)
TOO_LARGE = "Request too large for model `m` on tokens per minute (TPM): Limit {0}, Requested 32979, please"


def described(length):
    task = BRIEF.task.model_copy(update={"description": "word " * (length // 5)})
    return Brief(**{**dict(BRIEF), "task": task})


def limits(server):
    return [request.body["max_tokens"] for request in server.requests]


@pytest.mark.parametrize(
    ("status", "words", "most", "with_prompt"),
    [
        (
            400,
            "`max_tokens` must be less than or equal to `{0}`, the maximum value for `max_tokens` is less "
            "than the `context_window` for this model",
            16384,
            False,
        ),
        (400, "max_tokens: 32768 > {0:,}, which is the most for model-2025-12000", 8192, False),
        (413, TOO_LARGE, 8000, True),
        (429, TOO_LARGE, 30000, True),
        (429, TOO_LARGE.replace("on tokens", "on output tokens"), 4000, False),
        (400, "max_tokens=32768 cannot be greater than max_model_len={0}.", 16384, True),
        (400, "max_tokens=32768 cannot be greater than max_model_len=max_total_tokens={0}.", 16384, True),
        (400, "input length and `max_tokens` exceed context limit: 700 + 32768 > {0}", 20000, True),
    ],
)
def test_a_reply_limit_that_is_refused_is_lowered_once(status, words, most, with_prompt):
    def script(request):
        asked = request.body["max_tokens"] + with_prompt * len(request.prompt) // 4
        return GOOD if asked <= most or request.number > 20 else error(status, words.format(most))

    with Scripted(script) as server:
        model = Model(server.url)
        assert [result.code for result in model.propose_several(2)] == [CODE] * 2
    _, *lowered = limits(server)
    assert len(lowered) == 2 and all(most - 1500 < limit <= most for limit in lowered)
    assert str(most) in model.said[0]


def test_the_reply_limit_is_lowered_only_while_credit_is_short():
    short = error(402, "More credits, or fewer max_tokens. You requested 32768, but can only afford 27342.")
    with Scripted(in_turn(short, GOOD)) as server:
        assert [result.code for result in Model(server.url).propose_several(2)] == [CODE] * 2
    assert limits(server) == [32768, 27342, 32768]


def test_a_prompt_with_more_tokens_than_estimated_gets_a_lower_limit():
    refusal = error(400, "The maximum context length is 16384 tokens, prompt and completion.")

    def script(request):
        return GOOD if len(request.prompt) + request.body["max_tokens"] <= 16384 else refusal

    with Scripted(script) as server:
        assert Model(server.url, context_size=16384).propose().code == CODE
    assert len({request.prompt for request in server.requests}) == 1


def test_the_room_for_a_reply_follows_the_reported_usage():
    async def work(proposer):
        for move in range(2):
            await proposer.propose(context("improve", code=CODE * 118, brief=described(40_000), id=move))

    with Scripted(in_turn(GOOD)) as server:
        Model(server.url, context_size=32768).run(work)
    prompt = len(server.requests[1].prompt)
    assert prompt > 65_000
    assert limits(server)[0] > 8000
    assert 32768 - 500 < limits(server)[1] + prompt // 4 <= 32768


def test_detail_is_dropped_before_the_room_for_a_reply_is_small():
    with Scripted(in_turn(GOOD)) as server:
        Model(server.url, context_size=16384).propose(context(brief=described(40_000)))
    (request,) = server.requests
    assert len(request.prompt) < 12_000 and request.body["max_tokens"] > 12_000


def test_the_shortest_prompt_is_sent_with_what_room_there_is():
    with Scripted(in_turn(GOOD)) as server:
        assert Model(server.url, context_size=8192).propose(context("improve", code=CODE * 85)).code == CODE
    assert limits(server)[0] < 2048


def test_prompts_are_shortened_for_a_server_that_silently_cuts_them():
    def script(request):
        usage = {"prompt_tokens": min(len(request.prompt) // 4, 4096), "completion_tokens": 50}
        return Raw(200, {"choices": [{"message": {"content": GOOD}}], "usage": usage})

    async def work(proposer):
        for move in range(3):
            await proposer.propose(context(id=move, brief=described(35_000 + 100 * move)))

    with Scripted(script) as server:
        Model(server.url).run(work)
    assert len(server.requests[-1].prompt) // 4 < 4096


def test_an_overflowing_draft_is_not_bad_input_once_the_server_has_answered():
    with Scripted(in_turn(GOOD, error(400, "prompt is too long"))) as server:
        model = Model(server.url)
        with pytest.raises(InfrastructureError):
            model.propose_several(2)
