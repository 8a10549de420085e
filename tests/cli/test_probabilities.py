"""Probabilities under a metric that takes labels: every way to get predictions gives the same labels."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from tests.command import openmle, show

LOGISTIC = """\
from sklearn.linear_model import LogisticRegression

def fit(rows, features, seconds):
    return LogisticRegression().fit(rows[["{0}"]], rows["y"] == "fraud")

def predict(model, rows, features):
    return model.predict_proba(rows[["{0}"]])
"""


def test_the_submission_predict_the_export_and_best_py_agree(tmp_path):
    random, run = np.random.default_rng(0), tmp_path / "run"
    rare = random.random(2000) < 0.08
    frame = pd.DataFrame(random.normal(size=(2000, 2)) + rare[:, None], columns=["a", "b"])
    frame = frame.assign(id=range(2000), y=np.where(rare, "fraud", "ok"))
    (inputs := tmp_path / "input").mkdir()
    frame[:1500].to_csv(inputs / "train.csv", index=False)
    frame[1500:].drop(columns="y").to_csv(inputs / "test.csv", index=False)
    flags = [inputs / "train.csv", "--test", inputs / "test.csv", "--target", "y", "--metric", "f1"]
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(LOGISTIC.format(name))
        flags += ["--start-from", tmp_path / f"{name}.py"]
    openmle("search", *flags, "--evals", 2, "--folds", 2, "--workers", 1, "--no-early-stop", "--out", run)
    result, submitted = show(run)["result"], pd.read_csv(run / "submission.csv")
    assert len(result["members"]) == 2 and result["rule"]["thresholds"][0] < 0.3
    assert f1_score(rare[1500:], submitted.y == "fraud") > 0.3

    def predicted(*options):
        openmle("predict", run, inputs / "test.csv", "--out", tmp_path / "out.csv", *options)
        return pd.read_csv(tmp_path / "out.csv")

    def exported(name):
        openmle("export", run, tmp_path / name)
        subprocess.run(
            [sys.executable, "predict.py", inputs / "test.csv", "--out", "out.csv"],
            cwd=tmp_path / name,
            check=True,
        )
        return pd.read_csv(tmp_path / name / "out.csv")

    subprocess.run([sys.executable, run / "best.py"], cwd=tmp_path, check=True)
    alone = pd.read_csv(tmp_path / "submission.csv")
    assert (alone.y == "fraud").any() and alone.equals(predicted("--best-only"))
    assert submitted.equals(predicted()) and submitted.equals(exported("fitted"))
    shutil.rmtree(run / "models")
    assert submitted.equals(predicted()) and submitted.equals(exported("refitted"))
