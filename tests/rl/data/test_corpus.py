import runpy
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.source import Source
from openmle_rl import tasks
from openmle_rl.data import corpus
from openmle_rl.data.targets import problems

FEW = (
    "AER/HMDA", "wooldridge/wage1", "ISLR/Wage", "Ecdat/Wages", "plm/Wages", "datasets/women", "Ecdat/Mroz",
    "sampleSelection/Mroz87", "wooldridge/mroz",
)  # fmt: skip


@pytest.fixture(scope="module")
def tables():
    return {table.path: table for table in corpus.tables()}


@pytest.fixture(scope="module")
def built(tables, tmp_path_factory):
    out = tmp_path_factory.mktemp("corpus")
    # Under another name and title, only its cells can tell that this is a benchmark's table.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus.Table, "aliases", set())
        return out, corpus.build(out, [tables[path] for path in FEW if "roz" not in path])


def named(*paths, **options):
    return tasks.load_tasks(Source(task=str(path), **options) for path in paths)


def test_tasks_are_checked_credited_and_split_by_collection_and_a_reserved_tables_copy_is_left_out(built):
    out, account = built
    folders = sorted(path.relative_to(out).as_posix() for path in out.glob("*/*"))
    assert folders == ["held-out/wooldridge-wage1", "train/AER-HMDA", "train/ISLR-Wage"]
    assert "1 reserved" in account and "1 the same data" in account and "1 too small" in account
    assert all(found.holds for task in named(*out.glob("*/*")) for found in check(task.dataset))
    config = tomllib.loads((out / "train/AER-HMDA/task.toml").read_text())
    assert (config["target"], config["metric"]) == ("deny", "auc")
    assert "R package AER" in config["credit"] and "Stock and Watson" in config["credit"]
    assert "lwage" not in pd.read_csv(out / "held-out/wooldridge-wage1/train.csv")


def test_one_study_in_three_collections_gives_one_task(tables, tmp_path):
    corpus.build(tmp_path, [tables[path] for path in FEW if "roz" in path])
    assert [path.name for path in tmp_path.glob("*/*")] == ["Ecdat-Mroz"]


@pytest.mark.parametrize(
    "paths", [("palmerpenguins/penguins", "heplots/peng"), ("Ecdat/Crime", "wooldridge/crime4")]
)
def test_a_copy_with_other_names_codes_or_fewer_rows_is_left_out(tables, tmp_path, paths):
    assert "1 the same data" in corpus.build(tmp_path, [tables[path] for path in paths])


def test_the_reserved_tables_and_those_that_benchmarks_report_on_are_never_used(tables):
    checking = runpy.run_path(str(Path(__file__).parents[3] / "scripts/benchmarks/tables.py"))["CHECKING"]
    paths = [f"{table.collection}/{table.name}" for table in checking]
    paths += ["openintro/ames", "modeldata/credit_data", "ggplot2/mpg", "carData/Wells"]
    assert all(corpus.is_reserved(tables[path]) for path in paths)
    assert not corpus.is_reserved(replace(tables["AER/HMDA"], title="Names and games"))


def test_a_limit_is_kept_and_a_used_folder_is_refused(tables, tmp_path):
    few = [tables[path] for path in FEW[:3]]
    assert corpus.build(tmp_path, few, limit=1).startswith("Wrote 1 tasks")
    with pytest.raises(InputError, match="not an empty folder"):
        corpus.build(tmp_path, few)


def test_noise_and_formulas_are_no_targets_and_repeated_ids_are_groups():
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(400, 5)), columns=["noise", "y", "a", "b", "c"]
    )
    frame = frame.assign(y=frame.y + frame.a, subject=np.arange(400) // 4)
    first = next(problems(frame.assign(again=np.exp(frame.y)), ""))
    assert (first.target, first.group, "again" in first.frame) == ("y", "subject", False)
    assert (
        next(problems(frame.assign(noise=frame.y.rank()).sort_values("y", ignore_index=True), "")).target
        == "a"
    )
    assert next(problems(frame, "lm(log(a) ~ y)")).target == "a"
    even = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["a", "b", "c"])
    assert not list(problems(even.assign(total=even.a + even.b + even.c), ""))


def test_training_loads_a_task_only_when_it_is_used_and_only_once(built, monkeypatch):
    out, loaded, load = built[0], [], tasks.load
    monkeypatch.setattr(tasks, "load", lambda source: loaded.append(source.task) or load(source))
    first, second = named(out / "train", out / "train/AER-HMDA")
    assert not first.sketch.shares_data(*tasks.sketches([str(out / "held-out")]))
    assert out in second.hidden and not loaded
    assert first.dataset is first.dataset and loaded == [str(out / "train/AER-HMDA")]
    assert named(out / "train/AER-HMDA", metric="accuracy")[0].dataset.task.metric == "accuracy"


def test_a_whole_corpus_and_a_changed_task_are_refused_and_a_deleted_one_is_skipped(built, tmp_path):
    out = shutil.copytree(built[0], tmp_path / "moved")
    with pytest.raises(InputError, match="Name a part"):
        named(out)
    shutil.rmtree(out / "train/ISLR-Wage")
    assert named(out / "train")[0].dataset.task.targets == ("deny",)
    table = out / "train/AER-HMDA/train.csv"
    pd.read_csv(table)[:500].to_csv(table, index=False)
    (task,) = named(out / "train")
    with pytest.raises(InputError, match="has changed since"):
        _ = task.dataset
