"""Pretrained models are fetched by the host and load by name, offline, inside."""

import pytest

from openmle_gym.errors import InputError
from openmle_gym.sandbox import weights
from openmle_gym.system.logs import reporting
from openmle_gym.task import Column, Task
from tests.gym.sandbox.boxes import opened, prepared

MODEL = "timm/resnet18.a1_in1k"


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_a_named_model_loads_offline_and_cannot_be_changed(backend, request):
    image = request.getfixturevalue("users_image") if backend == "docker" else None
    # Without torch `prepare` would leave this default out, but opening a sandbox fetches what it is told to.
    settings = prepared(backend, image=image).model_copy(update={"weights": (MODEL,)})
    with opened(settings) as box:
        printed = box.output(f"""
            import os
            from huggingface_hub import hf_hub_download
            from safetensors.numpy import load_file
            path = hf_hub_download("{MODEL}", "model.safetensors")
            print(load_file(path)["conv1.weight"].shape, os.access(path, os.W_OK))
        """)
        assert printed == "(64, 3, 7, 7) False"
        assert box.sandbox.environment.weights == (MODEL,)


def test_defaults_follow_the_columns_unless_the_task_names_models():
    def task(kind, named=()):
        return Task.model_construct(
            columns=(Column(name="x", type=kind, distinct=9, missing=0),), weights=named
        )

    assert MODEL in weights.for_task(task("image"))
    assert weights.for_task(task("text")) == weights.DEFAULTS["text"][1]
    assert weights.for_task(task("number")) == ()
    assert weights.for_task(task("image", ("mine/net",))) == ("mine/net",)


def test_a_default_is_fetched_only_where_it_can_be_used():
    assert weights.provide([MODEL], ["numpy"]) == ()
    assert weights.provide([MODEL], ["torch", "timm"]) == (MODEL,)


def test_a_failed_fetch_stops_a_run_only_for_a_model_the_user_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    said = []
    with reporting(said.append):
        assert weights.provide([MODEL], ["torch", "timm"]) == ()
    assert "Going on without it" in said[-1]
    for name in ("mine/net", "../../net"):
        with pytest.raises(InputError, match=f"Cannot fetch the pretrained model '{name}'"):
            weights.provide([name], [])
