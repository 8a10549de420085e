"""`predict` and exports, on programs whose refit cannot be taken on trust and on data that has moved on."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle import InputError, Run
from tests.command import model, openmle, predicting, show
from tests.scripted import Scripted, program

EFFECTS = {"A": 0, "B": 10, "C": -10, "D": 20, "E": -20}
CODES = """\
import pandas as pd
train, test = pd.read_csv("input/train.csv"), pd.read_csv("input/test.csv")
assert len(train) < {most}, "too many rows"
for table in (train, test):
    table["code"] = table.city.astype("category").cat.codes
test["y"] = test.code.map(train.groupby("code").y.mean()).fillna(0)
test[["id", "y"]].to_csv("submission.csv", index=False)
"""


def cities(names, count, first=0):
    rng = np.random.default_rng(count)
    frame = pd.DataFrame({"id": range(first, first + count), "city": rng.choice(list(names), count)})
    return frame.assign(a=rng.normal(size=count).round(3), y=frame.city.map(EFFECTS) + rng.normal(size=count))


def searched(home, most=1000):
    cities("ABCDE", 300).to_csv(home / "train.csv", index=False)
    cities("BCDE", 50, 300).drop(columns="y").to_csv(home / "test.csv", index=False)
    task = ["train.csv", "--target", "y", "--test", "test.csv"]
    with Scripted(lambda _: program(CODES.format(most=most))) as server:
        return openmle("search", *task, *model(server), "--evals", 1, "--folds", 2, "--out", "run", cwd=home)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    searched(home := tmp_path_factory.mktemp("cities"))
    return home


@pytest.fixture
def moved(home, tmp_path):
    """The project, in a new place and no longer in the old."""
    shutil.copytree(home, tmp_path / "new name")
    home.rename(aside := home.with_name("aside"))
    yield tmp_path / "new name"
    aside.rename(home)


def is_right(predictions, rows):
    return np.abs(predictions.y.to_numpy() - rows.city.map(EFFECTS).to_numpy()).max() < 1


def exported(folder, new, out, *before):
    command = [*before, sys.executable, folder / "predict.py", new, "--out", out]
    return subprocess.run(command, capture_output=True, text=True, cwd=out.parent)


def test_the_submission_predict_and_the_export_keep_the_validated_predictions(home, tmp_path):
    test = pd.read_csv(home / "test.csv")
    assert is_right(pd.read_csv(home / "run/submission.csv"), test)
    said = []
    assert is_right(Run(home / "run").predict(test[:1], say=said.append), test[:1])
    assert "refit of node 1 on all labelled rows is not used" in said[-1]
    done = exported(Run(home / "run").export(tmp_path / "model"), home / "test.csv", tmp_path / "out.csv")
    assert "is not used" in done.stderr and is_right(pd.read_csv(tmp_path / "out.csv"), test)


def test_rows_that_upset_every_fit_get_no_predictions(home, tmp_path):
    (tmp_path / "new.csv").write_text("id,city,a\n1,AA,0\n2,D,0\n")
    done = openmle("predict", home / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv", expect=1)
    assert "nothing was predicted" in done.err and not (tmp_path / "out.csv").exists()


def test_where_the_refit_crashes_the_cause_is_shown_and_predict_uses_what_works(tmp_path):
    assert "too many rows" in searched(tmp_path, most=300).out
    test = pd.read_csv(tmp_path / "test.csv")
    assert is_right(Run(tmp_path / "run").predict(test), test)


def test_a_read_only_export_predicts(home):
    # Root may write anywhere, unless it gives up that power.
    powerless = ["setpriv", "--bounding-set", "-all", "--inh-caps", "-all"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Run(home / "run").export(Path(name, "model"))
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        done = exported(folder, home / "test.csv", Path(name, "out.csv"), *powerless)
        assert done.returncode == 0, done.stderr


def test_a_moved_project_predicts_and_exports(moved):
    test = pd.read_csv(moved / "test.csv")
    assert is_right(Run(moved / "run").predict(test), test)
    assert (Run(moved / "run").export(moved / "model") / "predict.py").exists()


def test_data_says_where_the_files_went(moved, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for name in ("train.csv", "test.csv"):
        (moved / name).rename(elsewhere / name)
    with pytest.raises(InputError, match="--data"):
        Run(moved / "run").export(moved / "model")
    openmle("export", moved / "run", moved / "model", "--data", elsewhere)
    openmle("predict", moved / "run", elsewhere / "test.csv", "--out", moved / "out.csv", "--data", elsewhere)
    assert "finished" in openmle("resume", moved / "run").out


def test_appended_rows_are_left_out_and_test_rows_are_not_needed(moved):
    test, said = pd.read_csv(moved / "test.csv"), []
    cities("A", 2, 900).assign(y=1e6).to_csv(moved / "train.csv", mode="a", header=False, index=False)
    (moved / "test.csv").unlink()
    assert is_right(Run(moved / "run").predict(test, say=said.append), test)
    assert any("2 training row(s) that were added" in line for line in said)


def test_a_run_resumes_on_data_that_was_moved_and_added_to_and_remembers_where(tmp_path, tmp_path_factory):
    cities("ABCDE", 100).to_csv(tmp_path / "train.csv", index=False)
    openmle("search", "train.csv", "--target", "y", "--evals", 1, "--folds", 1, "--out", "run", cwd=tmp_path)
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    cities("A", 2, 900).to_csv(tmp_path / "train.csv", mode="a", header=False, index=False)
    (tmp_path / "train.csv").rename(elsewhere / "train.csv")
    assert "--data" in openmle("resume", tmp_path / "run", "--evals", 2, expect=2).err
    openmle("resume", tmp_path / "run", "--evals", 2, "--data", elsewhere)
    assert len(show(tmp_path / "run")["nodes"]) == 2
    assert len(Run(tmp_path / "run").predict(cities("B", 3))) == 3


@pytest.mark.parametrize("layout", ["kaggle", "declared"])
def test_a_task_folder_that_lost_its_test_rows_still_predicts_forward_in_time(tmp_path, layout):
    days = pd.DataFrame({"id": range(230), "date": pd.date_range("2024-01-01", periods=230)})
    days["y"] = days.id / 10 + np.random.default_rng(0).normal(size=230) / 10
    days[:200].sample(frac=1, random_state=0).to_csv(tmp_path / "train.csv", index=False)
    days[200:].drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    days[200:][["id"]].assign(y=0).to_csv(tmp_path / "sample_submission.csv", index=False)
    if layout == "declared":
        (tmp_path / "task.toml").write_text('test = "test.csv"')
    latest = predicting("train.sort_values('date').y.iloc[-1]")
    with Scripted(lambda _: program(latest)) as server:
        openmle(
            "search", tmp_path, "--metric", "rmse", *model(server), "--evals", 1, "--out", tmp_path / "run"
        )
    (tmp_path / "test.csv").unlink()
    assert Run(tmp_path / "run").predict(days[200:]).y.tolist() == pytest.approx([days.y[199]] * 30)
