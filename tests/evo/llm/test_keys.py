import traceback

import pytest

from openmle_evo.settings.endpoint import Endpoint
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InputError
from tests.evo.llm.examples import CODE, Model, in_turn
from tests.scripted import Reply, Scripted, error, program

KEY = "sk-made-up-for-a-test"
GOOD = program(CODE)


@pytest.mark.parametrize("variable", ["OPENMLE_API_KEY", "OTHER_KEY"])
def test_the_key_comes_from_its_variable(monkeypatch, variable):
    monkeypatch.setenv(variable, KEY + "\n")
    with Scripted(in_turn(GOOD), key=KEY) as server:
        assert Model(server.url, key_variable=variable).propose().code == CODE


def test_what_is_meant_for_openai_never_goes_to_a_base_url(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"authorization: {KEY}\nX-Gateway: {KEY}")
    with Scripted(in_turn(GOOD)) as server:
        Model(server.url).propose()
        with pytest.raises(InputError, match="never sent"):
            Model(server.url, key_variable="OPENAI_API_KEY").propose()
    assert KEY not in repr(server.requests)


def test_the_openai_key_goes_where_the_client_would_send_it(monkeypatch):
    with Scripted(in_turn(GOOD), key=KEY) as server:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert Model(None).propose().code == CODE


def test_neither_a_url_nor_a_key_is_bad_input():
    with pytest.raises(InputError, match="--base-url"):
        Endpoint(None, "OPENMLE_API_KEY")


@pytest.mark.parametrize("place", ["header", "query", "password"])
def test_a_key_that_the_server_echoes_is_written_nowhere(monkeypatch, place):
    def script(request):
        echo = f"{request.path} {request.headers['authorization']} {KEY}"
        return [error(500, echo), Reply(program(CODE, echo), echo), error(401, echo)][min(request.number, 2)]

    with Scripted(script) as server:
        urls = {"query": f"{server.url}?key={KEY}", "password": server.url.replace("//", f"//me:{KEY}@")}
        if place == "header":
            monkeypatch.setenv("OPENMLE_API_KEY", KEY)
        model = Model(urls.get(place, server.url))
        with pytest.raises(Exception, match="401") as raised:
            model.propose_several(2)
    shown = traceback.format_exception(raised.value)
    written = repr([shown, model.log, model.said, model.settings, model.settings.model_dump_json()])
    sent = server.requests[0]
    secret = sent.path.partition("=")[2] or sent.headers["authorization"].split()[1]
    assert len(secret) >= len(KEY)
    assert secret not in written
    assert KEY not in written


def test_a_stand_in_key_does_not_damage_programs(monkeypatch):
    monkeypatch.setenv("OPENMLE_API_KEY", "train")
    with Scripted(in_turn(GOOD)) as server:
        assert Model(server.url).propose().code == CODE


def test_a_saved_url_gets_its_secrets_back_from_the_environment(monkeypatch):
    with Scripted(in_turn(GOOD)) as server:
        url = f"{server.url}?api-version=1&key={KEY}"
        saved = Model(url).settings.model_dump()["base_url"]
        with pytest.raises(InputError, match="OPENMLE_BASE_URL"):
            Model(saved).propose()
        monkeypatch.setenv("OPENMLE_BASE_URL", url)
        Model(saved).propose()
    assert server.requests[0].path.endswith(f"?api-version=1&key={KEY}")


@pytest.mark.parametrize(
    "fields",
    [{"base_url": f"me:{KEY}@localhost/v1"}, {"key_variable": KEY}, {"extra": {"max_tokens": KEY}}],
)
def test_wrong_settings_are_refused_without_quoting_them(fields):
    with pytest.raises(InputError) as raised:
        ModelSettings(name="m", **fields)
    assert KEY not in str(raised.value)
