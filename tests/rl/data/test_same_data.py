"""A task that is kept for evaluation stays out of training, however its runs were asked for."""

import json
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner

from openmle.cli.main import openmle
from openmle_evo.llm import profile
from openmle_evo.prompts.render import Templates
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from openmle_rl.data.traces import Traces
from openmle_rl.settings import TraceSettings
from tests.rl.tiny import Record, make_task
from tests.scripted import Scripted


def command(*words):
    return CliRunner().invoke(openmle, list(map(str, words)), catch_exceptions=False).output


def searched(folder, task, **options):
    with Record(folder, task, **options) as run:
        run.add("draft", "test.a", 1)
    return folder


def traced(tmp_path, *words):
    command("traces", *words, "--no-inject", "--out", tmp_path / "traces.jsonl")
    return [json.loads(line) for line in (tmp_path / "traces.jsonl").read_text().splitlines()]


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "task")


@pytest.fixture
def other(tmp_path):
    return searched(tmp_path / "other-run", make_task(tmp_path / "other", 120))


@pytest.mark.parametrize("options", [{"metric": "mae"}, {"drop": "b"}, {"time": "a"}], ids=str)
def test_a_run_is_excluded_whatever_it_asked_of_the_data(tmp_path, task, other, options):
    run = searched(tmp_path / "run", task, **options)
    assert {row["task"] for row in traced(tmp_path, run, other, "--exclude", task)} == {"other"}


def test_a_run_whose_data_is_gone_is_excluded_by_its_columns_names(tmp_path, task, other):
    names = {"a": "salinity", "b": "depth"}
    for name in ("train.csv", "test.csv"):
        pd.read_csv(task / name).rename(columns=names).eval("oxygen = depth ** 2").to_csv(
            task / name, index=False
        )
    kept, run = shutil.copytree(task, tmp_path / "kept"), searched(tmp_path / "run", task, metric="mae")
    shutil.rmtree(task)
    assert {row["task"] for row in traced(tmp_path, run, other, "--exclude", kept)} == {"other"}
    assert {row["task"] for row in traced(tmp_path, run, other, "--exclude", run)} == {"other"}


def test_tasks_that_share_data_lie_in_one_split(tmp_path, task):
    runs = [searched(tmp_path / metric, task, metric=metric) for metric in ("rmse", "mae", "r2")]
    rows = Traces.gather(
        [*runs, searched(tmp_path / "less", task, drop="b")], settings=TraceSettings(validation=0.5)
    ).rows(Templates())
    assert {row["split"] for row in rows} == {"train"}


@pytest.mark.parametrize("kept", ["its sketch", "its run", "its fingerprint"])
def test_a_file_of_traces_is_excluded_too(tmp_path, task, kept):
    options = {"reading_version": 1} if kept == "its fingerprint" else {"metric": "mae"}
    run = searched(tmp_path / "run", task, **options)
    (row,) = traced(tmp_path, run)
    if kept != "its sketch":
        row.pop("sketch", None)
    if kept != "its run":
        shutil.rmtree(run)
    (file := tmp_path / "traces.jsonl").write_text(json.dumps(row))
    with pytest.raises(InputError, match="no usable traces"):
        command("train", "sft", file, "--exclude", task, "--model", "./none", "--out", tmp_path / "out")


def test_grpo_leaves_out_an_excluded_task_under_another_metric(tmp_path, task):
    run = searched(tmp_path / "run", task, metric="mae")
    with pytest.raises(InputError, match="Every task is excluded"):
        command("train", "grpo", run, "--exclude", task, "--model", "./none", "--out", tmp_path / "out")


@pytest.mark.parametrize("use", ["trained_on", "chosen_on"])
@pytest.mark.parametrize("sketched", [True, False])
def test_a_model_is_not_evaluated_on_data_that_it_has_seen(tmp_path, task, use, sketched):
    if sketched:
        from openmle_evo.storage.overlap import Sketch

        seen = Sketch.of(load(Source(task=str(task), metric="mae")))
        stored = profile.PromptProfile().noting(use, [seen]).model_dump_json()
    else:
        stored = json.dumps({use: [load(Source(task=str(task), reading_version=1)).fingerprint]})
    (tmp_path / profile.FILE).write_text(stored)
    with Scripted(str) as server, pytest.raises(InputError, match=f"was {use.replace('_', ' ')} task"):
        command("train", "eval", task, "--model", tmp_path, "--base-url", server.url)


def test_final_runs_are_refused_on_the_same_data_and_not_for_generic_names(tmp_path, task, other):
    run = searched(tmp_path / "run", task)
    with pytest.raises(InputError, match="share data"):
        command("revisions", run, "--final", searched(tmp_path / "less", task, drop="b"))
    with pytest.raises(InputError, match="need stated chances"):
        command("revisions", run, "--final", other)
