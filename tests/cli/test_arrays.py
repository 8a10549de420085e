"""A whole search on a task whose target is an image for each row."""

import numpy as np
import pandas as pd
import pytest

from openmle_gym.predictions import cells
from tests.command import openmle
from tests.gym.pictures import TEST, clean, pictures

DARKEN = """\
import numpy as np
from PIL import Image

def fit(rows, features, seconds):
    return LEVELS

def predict(model, rows, features):
    return [(np.asarray(Image.open(f"input/{path}")) - model) / 255 for path in rows["image"]]
"""


@pytest.mark.slow
def test_two_programs_that_err_both_ways_are_blended_submitted_and_applied(tmp_path):
    task, options = pictures(tmp_path / "task"), []
    for levels in (45.0, 55.0):
        (tmp_path / f"{levels}.py").write_text(DARKEN.replace("LEVELS", str(levels)))
        options += ["--start-from", f"{levels}.py"]
    options += ["--evals", 2, "--folds", 1, "--workers", 1, "--sandbox", "local"]
    assert "on the task's own answers" in openmle("search", task, *options, "--out", "run", cwd=tmp_path).out
    openmle("predict", "run", task / "test.csv", "--out", "new.csv", cwd=tmp_path)
    for name in ("run/submission.csv", "new.csv"):
        for number, cell in zip(TEST, pd.read_csv(tmp_path / name)["out"], strict=True):
            errors = np.abs(255 * cells.from_text(cell) - clean(number))
            assert np.median(errors) < 0.01
