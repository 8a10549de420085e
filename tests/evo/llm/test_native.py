"""The replies here are cut down from those of llama.cpp's build 9222 and Ollama 0.24."""

import pytest

from tests.evo.llm.examples import CODE, Model, context, in_turn
from tests.scripted import Raw, Scripted, error, program

GOOD = program(CODE)
HELLO = [{"role": "user", "content": "Hello"}]


def llama_cpp(size, tools):
    props = {"default_generation_settings": {"n_ctx": size}, "chat_template_caps": {"supports_tools": tools}}
    return {"models": ["smol.gguf"], "native": {"/props": props}}


def ollama(size, *capabilities):
    loaded = [{"name": "other:latest", "context_length": 999}]
    loaded.append({"name": "scripted:latest", "context_length": size})
    native = {"/api/ps": {"models": loaded}, "/api/show": {"capabilities": ["completion", *capabilities]}}
    return {"models": ["scripted:latest"], "native": native}


def checked(model, work):
    async def both(proposer):
        await proposer.check()
        return await work(proposer)

    return model.run(both)


@pytest.mark.parametrize("given", [None, 32768])
@pytest.mark.parametrize("served", [llama_cpp(4096, True), ollama(4096, "tools")])
def test_the_servers_context_bounds_the_first_prompt_and_is_pointed_out(served, given):
    with Scripted(in_turn(GOOD), **served) as server:
        model = Model(server.url, context_size=given)
        assert checked(model, lambda proposer: proposer.propose(context())).code == CODE
    assert server.requests[-1].body["max_tokens"] + model.log[-1].prompt_tokens < 4096
    (line,) = model.said
    assert "only 4096 tokens" in line


@pytest.mark.parametrize(
    ("served", "tools", "pictures"),
    [
        (llama_cpp(65536, False), False, False),
        (llama_cpp(65536, True), True, True),
        (ollama(65536), False, False),
        (ollama(65536, "tools"), True, False),
        (ollama(65536, "tools", "vision"), True, True),
        ({"native": {"/props": "<html>", "/api/ps": {"models": 3}}}, True, True),
    ],
)
def test_nothing_is_offered_that_the_server_would_drop(served, tools, pictures):
    async def room(proposer):
        return proposer.chat.has_room(HELLO), proposer.chat.has_room(HELLO, pictures=1)

    with Scripted(in_turn(GOOD), **served) as server:
        assert checked(Model(server.url), room) == (tools, pictures)


def test_a_name_without_ollamas_tag_costs_no_request():
    with Scripted(in_turn(GOOD), **ollama(65536)) as server:
        Model(server.url).check()
    assert not server.requests


def test_a_prompt_that_fills_the_context_shortens_the_next():
    usage = {"prompt_tokens": 4096, "completion_tokens": 50}

    async def work(proposer):
        return [await proposer.propose(context("improve", code=CODE * 20, id=id)) for id in range(2)]

    cut = Raw(200, {"choices": [{"message": {"content": GOOD}}], "usage": usage})
    with Scripted(in_turn(cut), **ollama(4096, "tools")) as server:
        model = Model(server.url)
        _, second = checked(model, work)
    assert "only part of a prompt" in model.said[-1] and "too long" in second.plan


def test_reasoning_effort_is_left_out_for_a_model_that_does_not_think():
    refusal = error(400, '"scripted" does not support thinking')
    with Scripted(lambda request: refusal if "reasoning_effort" in request.body else GOOD) as server:
        assert Model(server.url, reasoning_effort="low").propose().code == CODE
