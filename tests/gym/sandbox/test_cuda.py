"""The proof that CUDA works, where it does not. test_gpu.py has it on a real GPU."""

import shutil
import socket
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest

from openmle_gym.errors import PermanentError
from openmle_gym.sandbox import container, cuda, image
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.layout import Layout
from openmle_gym.system.logs import reporting
from tests.gym.sandbox.boxes import opened, prepared
from tests.gym.sandbox.nvidia import install_driver, python_with_torch


def prove(folder, built_for, gpus=("0",)):
    said = []
    settings = SandboxSettings(backend="none", python=python_with_torch(folder, built_for))
    with opened(settings, gpus) as box, reporting(said.append):
        cuda.prove(box.sandbox)
    return " ".join(said)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine without NVIDIA's driver")
def test_a_sandbox_without_the_driver_is_refused():
    with (
        opened(prepared("local"), ["0"]) as box,
        pytest.raises(PermanentError, match=r"driver was not found.*--gpus-per-run 0"),
    ):
        cuda.prove(box.sandbox)


@pytest.mark.parametrize(
    ("driver", "built_for", "gpus", "cause"),
    [
        (12040, "13.0", ["0"], "the driver is for CUDA 12.4, and torch 2.13.0 needs CUDA 13.0"),
        (12040, "12.8", ["0"], "cannot compute on the GPU: CUDA error: no kernel image .* device. You can"),
        (13000, "12.8", ["0"], "cannot compute on the GPU"),
        (13000, "13.0", ["0", "1"], "finds only 1 of the GPUs 0, 1"),
    ],
)
def test_the_cause_is_named(tmp_path, monkeypatch, driver, built_for, gpus, cause):
    install_driver(tmp_path, monkeypatch, driver)
    with pytest.raises(PermanentError, match=cause):
        prove(tmp_path, built_for, gpus)


def test_a_torch_for_cpus_is_pointed_out(tmp_path, monkeypatch):
    install_driver(tmp_path, monkeypatch)
    assert "torch 2.13.0 is built without CUDA" in prove(tmp_path, None)


@pytest.mark.parametrize(("gpus", "updates"), [([], 1), (["GPU-a1"], 0)])
def test_a_container_with_gpus_is_never_updated(tmp_path, monkeypatch, gpus, updates):
    client = MagicMock()
    monkeypatch.setattr(image, "engine", lambda: nullcontext(client))
    monkeypatch.setattr(container, "_options", lambda *_: {})
    ours, theirs = socket.socketpair()
    with ours, theirs:
        client.api.attach_socket.return_value.fileno = ours.fileno
        runner = container.Container(SandboxSettings(), None, Layout([0], gpus, []))
        runner.expect(tmp_path, Limits(seconds=1, memory=1 << 30))
        runner.stop()
    assert client.api.update_container.call_count == updates
