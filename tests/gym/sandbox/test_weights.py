"""Pretrained models are fetched by the host and load by name, offline, inside."""

import pytest

from openmle_gym.errors import InputError
from openmle_gym.sandbox import weights
from openmle_gym.system.logs import reporting
from openmle_gym.task import Column, Task
from tests.gym.sandbox.boxes import opened, prepared

MODEL = "timm/resnet18.a1_in1k"


@pytest.mark.parametrize("backend", ["local", "docker", "landlock"])
def test_a_named_model_loads_offline_and_cannot_be_changed(backend, request):
    image = request.getfixturevalue("users_image") if backend == "docker" else None
    with opened(prepared(backend, image=image, weights=(MODEL,))) as box:
        printed = box.output(f"""
            from huggingface_hub import hf_hub_download
            from safetensors.numpy import load_file
            path = hf_hub_download("{MODEL}", "model.safetensors")
            try:
                open(path, "ab")
            except OSError:
                print(load_file(path)["conv1.weight"].shape, "read-only")
        """)
        assert printed == "(64, 3, 7, 7) read-only"
        assert box.sandbox.environment.weights == (MODEL,)
        (card,) = box.sandbox.environment.model_cards
        assert all(
            fact in card for fact in (MODEL, "12M parameters", "(0.485, 0.456, 0.406)", "512 features")
        )


def defaults(kind, named=()):
    column = Column(name="x", type=kind, distinct=9, missing=0)
    return weights.for_task(Task.model_construct(columns=(column,), weights=named))


def test_defaults_follow_the_columns_the_libraries_and_the_gpus(monkeypatch):
    fetched = []
    monkeypatch.setattr(weights, "fetch", fetched.append)
    libraries = ["torch", "timm", "transformers"]
    assert weights.provide(defaults("number"), libraries, gpu=True) == ()
    assert weights.provide(defaults("image"), ["torch", "transformers"]) == ()
    assert not fetched
    firsts = {
        "image": MODEL,
        "text": "sentence-transformers/all-MiniLM-L6-v2",
        "audio": "openai/whisper-base",
    }
    for kind, first in firsts.items():
        cpu, gpu = (weights.provide(defaults(kind), libraries, gpu) for gpu in (False, True))
        assert cpu[0] == gpu[0] == first and set(cpu) < set(gpu) <= set(fetched)
    assert weights.provide(defaults("image", (MODEL,)), libraries, gpu=True) == (MODEL,)


def test_only_images_and_named_models_call_for_torch():
    assert weights.call_for_torch(defaults("image")) and weights.call_for_torch(["mine/net"])
    assert not weights.call_for_torch(defaults("text") + defaults("audio"))


def test_a_failed_fetch_stops_a_run_only_for_a_model_the_user_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    said = []
    with reporting(said.append):
        assert weights.provide(defaults("image"), ["torch", "timm"]) == ()
    assert "Going on without it" in said[-1]
    for name in ("mine/net", "../../net", MODEL):
        with pytest.raises(InputError, match=f"Cannot fetch the pretrained model '{name}'"):
            weights.provide([name], [])
