import asyncio
import json

import click
import pytest

from openmle.cli.doctor import _model, _ray, _server
from openmle.cli.main import openmle as group
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.workers.cluster import PRIVATE, start_node, stop_node
from tests.command import openmle
from tests.scripted import Scripted, error


def doctor(tmp_path, *arguments, expect=0):
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/docker.sock"}
    findings = json.loads(openmle("doctor", "--json", *arguments, env=no_engine, expect=expect).out)
    return {finding["subject"]: finding for finding in findings}


def test_what_a_search_can_do_without_is_only_a_note(tmp_path):
    with Scripted(lambda _: "Hello") as server:
        found = doctor(tmp_path, "--model", "scripted", "--base-url", server.url)
    assert [found[name]["state"] for name in ("local sandbox", "Ray", "model")] == ["ok"] * 3
    assert found["docker sandbox"]["state"] == "note" and "start Docker" in found["docker sandbox"]["cure"]
    assert len(server.requests) == 1


def test_each_failure_comes_with_its_cure(tmp_path):
    with Scripted(lambda _: "Hello", key="the-right-key") as server:
        flags = ["--sandbox", "docker", "--python", tmp_path / "python", "--ray-address", "no-port"]
        found = doctor(tmp_path, *flags, "--base-url", server.url, expect=1)
    for subject, cure in {
        "docker sandbox": "Docker",
        "Ray": "address",
        "model server": "OPENMLE_API_KEY",
    }.items():
        assert found[subject]["state"] == "FAIL" and cure in found[subject]["cure"]


def test_the_real_reply_limit_is_sent_and_a_lower_one_is_named():
    refusal = error(400, "`max_tokens` must be less than or equal to `16384`")
    with Scripted(lambda request: refusal if request.body["max_tokens"] > 16384 else "OK") as server:
        found = _model(ModelSettings(name="scripted", base_url=server.url))
    assert [request.body["max_tokens"] for request in server.requests] == [32768, 16384]
    assert found.state == "ok" and "16384" in found.cure


def test_a_server_whose_listing_refuses_the_key_is_sound():
    with Scripted(lambda _: "OK", models=error(401, "Invalid bearer token")) as server:
        assert asyncio.run(_server(server.url)).state == "ok"


def commands(command, path):
    yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, [*path, name])


@pytest.mark.parametrize(("path", "command"), list(commands(group, ["openmle"])))
def test_every_commands_help_has_an_example_of_it(path, command):
    assert f"  {path} " in command.get_help(click.Context(command)).partition("Example")[2].replace("\n", " ")


def test_a_head_without_cores_is_no_failure(monkeypatch):
    for name, value in PRIVATE.items():
        monkeypatch.setenv(name, value)
    head = start_node(num_cpus=0)
    try:
        found = _ray(Settings(ray_address=head.stdout.readline().decode().strip()))
    finally:
        stop_node(head)
    assert found.state == "note" and "autoscaler" in found.cure
