"""What the `deep` extra brings, and what a task says without it."""

import shutil
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

from openmle_gym.sandbox import deep_extra
from openmle_gym.sandbox.weights import DEFAULTS
from openmle_gym.task import Column, Task
from tests.gym.sandbox.boxes import ROOT


def task(*types):
    columns = (Column(name=f"x{i}", type=type, distinct=9, missing=0) for i, type in enumerate(types))
    return Task.model_construct(columns=tuple(columns))


@pytest.mark.parametrize(
    ("types", "libraries", "said"),
    [
        (["image", "number", "text"], [], "lacks torch, timm, which the best models for images need"),
        (["text", "category"], ["torch"], "lacks transformers, which the best models for text need"),
        (
            ["audio", "image"],
            ["timm"],
            "lacks torch, transformers, which the best models for images and sound",
        ),
    ],
)
def test_one_line_names_what_is_missing_and_how_to_get_it(monkeypatch, types, libraries, said):
    for installed, cure in [(False, "pip install '.[deep]'"), (True, "--sandbox local")]:
        monkeypatch.setattr(deep_extra, "find_spec", lambda name, installed=installed: installed)
        line = deep_extra.what_is_missing(task(*types), libraries)
        assert said in line and cure in line and "\n" not in line


def test_nothing_is_said_of_a_table_or_of_a_sandbox_that_has_it_all():
    assert not deep_extra.what_is_missing(task("number", "category", "text"), [])
    assert not deep_extra.what_is_missing(task("image"), ["torch", "timm"])


def test_the_extra_and_the_large_image_have_the_libraries_of_every_default_model():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    deep = {Requirement(line).name for line in extras["deep"]}
    image = {line.partition("==")[0] for line in (ROOT / "sandboxes/cuda.txt").read_text().split()}
    assert {"torch", *(default.library for default in DEFAULTS)} <= deep <= image


def test_the_script_installs_an_extra_once_and_keeps_it(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    for name, code in {"pip": 'for last; do :; done; echo "$last" >>installs', "openmle": ":"}.items():
        (tmp_path / ".venv/bin" / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / ".venv/bin" / name).chmod(0o755)

    def installs(extras):
        monkeypatch.setenv("OPENMLE_EXTRAS", extras)
        subprocess.run([tmp_path / "scripts/openmle"], check=True)
        return (tmp_path / "installs").read_text().split()

    assert installs("") == installs("") == ["."]
    assert installs("deep") == installs("") == [".", ".[deep]"]
    (tmp_path / "constraints.txt").write_text("newer")
    assert installs("") == [".", ".[deep]", ".[deep]"]
