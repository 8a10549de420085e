"""Staged programs through the whole command: shared features, kept models, and best.py."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd

from openmle_evo.journal import Journal
from openmle_gym.predictions.arrays import pack, unpack
from tests.command import model, openmle, show, table
from tests.scripted import Scripted, program

RIDGE = """\
import numpy as np
from sklearn.linear_model import Ridge

def prepare_x(rows):
    print("preparing", len(rows))
    return rows[{columns}].to_numpy()

def fit(rows, features, seconds):
    return Ridge(alpha={alpha}).fit(features["x"], rows["y"])

def predict(model, rows, features):
    assert {check}, "a strange row"
    return model.predict(features["x"])
"""


def ridge(alpha, columns=("a", "b"), check="True"):
    return RIDGE.format(columns=list(columns), alpha=alpha, check=check)


def test_relatives_share_features_and_the_submission_comes_from_kept_models(tmp_path):
    run, cache = tmp_path / "run", {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with Scripted(lambda request: program(ridge(50 / (1 + request.number)))) as server:
        arguments = [*table(tmp_path), *model(server), "--folds", 3, "--workers", 2, "--no-early-stop"]
        openmle("search", *arguments, "--evals", 5, "--out", run, env=cache)
    shown = show(run)
    assert [len(node["fold_scores"]) for node in shown["nodes"]] == [3] * 5
    assert all(shown["time"][stage] > 0 for stage in ("startup", "prepare", "fit", "predict", "harness"))
    rows = np.concatenate(
        [np.fromfile(path, np.int64) for path in tmp_path.glob("cache/*/features/*/*.rows")]
    )
    assert sorted(rows) == list(range(320))  # Each row was prepared once.
    models = shown["result"]["models"]
    assert models.keys() == shown["result"]["members"].keys()
    assert all(path.endswith("refit.pkl") and (run / path).exists() for (path,) in models.values())

    (tmp_path / "input").mkdir()
    for name in ("train.csv", "test.csv"):
        shutil.copy(tmp_path / name, tmp_path / "input")
    assert (run / "best.py").read_text().startswith(f"# OpenMLE's node {shown['best']}: ")
    subprocess.run([sys.executable, run / "best.py"], cwd=tmp_path, check=True)
    alone, submitted = (pd.read_csv(folder / "submission.csv") for folder in (tmp_path, run))
    assert np.allclose(alone, submitted, atol=0.05)


def test_a_program_that_fails_only_on_the_test_rows_is_repaired_and_lost_models_are_fitted_again(tmp_path):
    run, arguments = tmp_path / "run", table(tmp_path)
    test = pd.read_csv(tmp_path / "test.csv")
    test.assign(a=[99.0, *test.a[1:]]).to_csv(tmp_path / "test.csv", index=False)
    programs = [ridge(1, check="rows['a'].max() < 50"), ridge(1, ["a"]), ridge(1, ["b"]), ridge(1e9)]
    with Scripted(lambda request: program(programs[request.number])) as server:
        arguments += [*model(server), "--folds", 2, "--in-flight", 1, "--no-early-stop"]
        openmle("search", *arguments, "--evals", 3, "--out", run)
        first, second, _ = show(run)["nodes"]
        assert (first["status"], second["operator"]) == ("error", "debug")
        assert "a strange row" in server.requests[1].body["messages"][1]["content"]
        with Journal.drive(run) as journal:  # As if it had been killed before its ensemble was chosen.
            journal._db.executescript(
                "DELETE FROM facts WHERE name = 'result'; DELETE FROM predictions WHERE id < 0"
            )
            whole = len(journal.predictions()[2])
            journal.set_predictions(3, pack(unpack(journal.predictions()[3])[:270]))
        (run / "models/3/fold1.pkl").write_bytes(b"damaged")
        (run / "models/3/fold2.pkl").unlink()
        openmle("resume", run, "--evals", 4)
    with Journal.read(run) as journal:
        assert 3 in journal.result.members and len(journal.predictions()[3]) == whole
