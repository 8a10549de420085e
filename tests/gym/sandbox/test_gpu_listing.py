import os
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from openmle_gym.sandbox import choose, gpus, image
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.survey import Survey
from openmle_gym.system.logs import reporting

LISTING = """\
0, GPU-a1, 71000, 0, NVIDIA H100 80GB HBM3
1, GPU-b2, 600, 3, NVIDIA H100 80GB HBM3
2, GPU-b3, 900, 97, NVIDIA H100 80GB HBM3
"""


def fake_nvidia_smi(folder, listing=LISTING):
    """Write a script that prints the listing, and return a PATH that has it."""
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("allowed", "ids"),
    [
        (None, ["GPU-a1", "GPU-b2", "GPU-b3"]),
        ("", []),
        ("2, 1,2", ["GPU-b3", "GPU-b2"]),
        ("0,2,-1,1", ["GPU-a1", "GPU-b3"]),
        ("GPU-a,GPU-b", ["GPU-a1"]),
        ("MIG-c4", ["MIG-c4"]),
    ],
)
def test_cuda_visible_devices_selects_as_it_does_for_cuda(allowed, ids):
    assert [gpu.id for gpu in gpus.among(LISTING, allowed)] == ids


def test_memory_or_load_makes_a_gpu_busy():
    listing = f"{LISTING}3, GPU-d4, [N/A], [N/A], NVIDIA GB10\nWARNING: infoROM is corrupted\n"
    assert [gpu.busy for gpu in gpus.among(listing, None)] == [True, False, True, False]


def test_a_driver_that_fails_is_not_taken_for_a_machine_without_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_nvidia_smi(tmp_path))
    failure = "Failed to initialize NVML: Driver/library version mismatch"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{failure}'; exit 18\n")
    said = []
    with reporting(said.append):
        assert gpus.visible() == []
    assert said == [f"Not using GPUs: nvidia-smi fails: {failure}."]


def test_a_claimed_gpu_is_not_free_until_it_is_given_back(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_nvidia_smi(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for _ in range(2):
        with ExitStack() as stack:
            assert (gpus.claim(stack), gpus.claim(stack)) == (["GPU-b2"], [])


def prepared(settings, **options):
    said = []
    with reporting(said.append):
        found = choose.prepare(settings.model_copy(update={"gpus_per_run": None}), trusted=False, **options)
    return found.gpus_per_run, " ".join(said)


def test_a_python_gets_gpus_only_with_a_library_that_is_built_for_them(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    library = next(tmp_path.glob("lib/*/site-packages")) / "torch/lib"
    library.mkdir(parents=True)
    settings = SandboxSettings(backend="none", python=tmp_path)
    count, said = prepared(settings)
    assert count == 0 and "no library built for CUDA" in said
    (library / "libtorch_cuda.so").touch()
    assert prepared(settings) == (1, "")


@pytest.mark.parametrize(
    ("runtimes", "built", "may_build", "why"),
    [
        (["runc"], True, True, "NVIDIA Container Toolkit"),
        (["nvidia"], False, False, "several GB"),
        (["nvidia"], False, True, ""),
        (["nvidia"], True, False, ""),
    ],
)
def test_docker_needs_the_toolkit_and_builds_no_large_image_by_surprise(
    runtimes, built, may_build, why, monkeypatch
):
    images = SimpleNamespace(list=lambda tag: [tag] * (built and "cuda" in tag))
    client = SimpleNamespace(info=lambda: {"Runtimes": runtimes}, images=images)
    surveyed = []
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(image, "engine", lambda: nullcontext(client))

    def prove(settings):
        surveyed.append(settings.gpus_per_run)
        return Survey(libraries={}, withheld={}, cuda=settings.gpus_per_run)

    monkeypatch.setattr(choose, "_prove", prove)
    count, said = prepared(SandboxSettings(backend="docker"), may_build_cuda=may_build)
    assert surveyed == [count] == [int(not why)] and why in said
