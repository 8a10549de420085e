"""What a prompt says of the hardware and of the pretrained models."""

import json
import os
import runpy

import numpy as np
import pytest
from safetensors.numpy import save_file

from openmle_evo.prompts.render import Templates, render
from openmle_gym.sandbox.base import Hardware
from openmle_gym.sandbox.model_cards import card
from openmle_gym.staged import cache
from tests.evo.llm.examples import BRIEF, context
from tests.gym.samples import save
from tests.gym.sandbox.boxes import ROOT, opened, prepared

PROBES = runpy.run_path(str(ROOT / "sandboxes/runner/hardware.py"))
VIT = {"input_size": [3, 518, 518], "fixed_input_size": True, "mean": [0.5], "std": [0.25]}


def machine(**fields):
    return BRIEF.environment.model_copy(update=fields)


def prompt(environment):
    brief = BRIEF.model_copy(update={"environment": environment})
    return render(context(brief=brief), Templates())[0]["content"]


@pytest.mark.parametrize(
    ("flags", "fact"),
    [
        ("flags : avx2 avx512f avx512_bf16", "AVX2 and AVX-512, and bfloat16"),
        ("flags : sse2 avx2", "AVX2, and no bfloat16"),
        ("Features : fp asimd", "NEON, and no bfloat16"),
    ],
)
def test_the_cpus_precisions_are_told(flags, fact, tmp_path):
    found = PROBES["cpu"](save(tmp_path / "cpuinfo", f"processor : 0\n{flags}\n"))
    assert fact in prompt(machine(hardware=Hardware(**found)))


@pytest.mark.parametrize(
    ("answer", "fact"),
    [
        ("81559, 9.0, NVIDIA H100", "NVIDIA H100 with 80 GiB. It has fast bfloat16"),
        ("15360, 7.5, Tesla T4", "Tesla T4 with 15 GiB. It has fast float16"),
        ("No devices were found", None),
    ],
)
def test_the_gpu_is_told_if_the_driver_answers(answer, fact, tmp_path, monkeypatch):
    save(tmp_path / "nvidia-smi", f'#!/bin/sh\n[ "$1" = --id=3 ] && echo {answer}').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    text = prompt(machine(hardware=Hardware(**PROBES["gpu"]())))
    assert fact in text if fact else "GPU:" not in text


@pytest.mark.slow
def test_a_sandbox_measures_its_speed():
    with opened(prepared("local")) as box:
        assert "GFLOP/s" in prompt(box.sandbox.environment)
        assert "GFLOP/s" not in prompt(box.sandbox.environment.unmeasured())


def test_neither_hardware_nor_cards_change_a_features_key():
    other = machine(hardware=Hardware(gflops=50, gpu="T4"), model_cards=("new words",))
    assert cache.key("code", "data", other) == cache.key("code", "data", machine())


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        (
            {"config": {"architecture": "vit_small_patch14_x", "num_features": 384, "pretrained_cfg": VIT}},
            ["img_size=224)", "multiple of 14", "std (0.25,)", "384 features"],
        ),
        (
            {"config": {"model_type": "bert", "hidden_size": 96, "max_position_embeddings": 128}},
            ["AutoTokenizer", "up to 128 tokens", "96 wide"],
        ),
        (
            {
                "config": {"model_type": "whisper", "d_model": 64, "is_encoder_decoder": True},
                "preprocessor_config": {"sampling_rate": 16000},
            },
            ["16000 Hz", ".get_encoder()", "64 wide"],
        ),
        ({"config": {"pretrained_cfg": None}}, []),
        ({}, []),
    ],
)
def test_a_named_model_gets_a_card_from_its_files(files, facts, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    repository = tmp_path / "openmle/weights/models--mine--net"
    save(repository / "refs/main", "abc")
    (folder := repository / "snapshots/abc").mkdir(parents=True)
    save_file({"weight": np.zeros((1000, 300), np.int8)}, folder / "model.safetensors")
    for name, content in files.items():
        save(folder / f"{name}.json", json.dumps(content))
    text = prompt(machine(weights=("mine/net",), model_cards=(card("mine/net"),)))
    assert all(fact in text for fact in ["`mine/net` (0.3M parameters)", *facts])
