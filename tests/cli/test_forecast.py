"""A whole search on time series."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.command import openmle, show


@pytest.mark.slow
def test_series_are_forecast_from_their_latest_steps_by_the_search_predict_and_an_export(tmp_path):
    random, steps, parts = np.random.default_rng(0), np.arange(300), []
    for number in range(4):
        # Each series moves to a new level in the sealed steps, which only the last fit sees.
        y = 50 + 5 * np.sin(steps * np.pi / 6) + random.normal(0, 0.5, 300).cumsum() + 40 * (steps >= 280)
        times = pd.date_range("2024-01-01", periods=300, freq="h") + pd.Timedelta(hours=31 * number)
        parts.append(pd.DataFrame({"meter": f"m{number}", "hour": times, "y": y}, steps))
    table = pd.concat(parts)
    table[table.index < 288].to_csv(tmp_path / "train.csv", index=False)
    test = table[table.index >= 288].sample(frac=1, random_state=0)
    test.drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    task = ["train.csv", "--test", "test.csv", "--series", "meter", "--time", "hour", "--metric", "smape"]
    options = ["--evals", 1, "--folds", 1, "--fit-seconds", 1000, "--workers", 1, "--sandbox", "local"]
    openmle("search", *task, *options, "--out", "run", cwd=tmp_path)
    submitted = pd.read_csv(tmp_path / "run/submission.csv").y
    assert np.abs(submitted - test.y.to_numpy()).mean() < 15, show(tmp_path / "run")
    openmle("predict", "run", "test.csv", "--out", "new.csv", cwd=tmp_path)
    openmle("export", "run", "model", cwd=tmp_path)
    exported = [sys.executable, "model/predict.py", "test.csv", "--out", "exported.csv"]
    subprocess.run(exported, cwd=tmp_path, check=True)
    for name in ("new.csv", "exported.csv"):
        assert np.allclose(pd.read_csv(tmp_path / name).y, submitted)
