import re

import numpy as np
import pandas as pd
import pytest

from tests.evo.proposers.recipes import bench
from tests.evo.proposers.recipes.bench import dataset, program, skill

KERNEL = {"family": "kernel"}


def waves(rows, noise_columns):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 2 + noise_columns))).add_prefix("x")
    return frame, np.sin(2 * frame["x0"]) * frame["x1"]


def rewritten(monkeypatch, name, value):
    def edited(task, wanted):
        code, count = re.subn(rf"(?m)^{name} = .*", f"{name} = {value}", program(task, wanted))
        assert count == 1
        return code

    monkeypatch.setattr(bench, "program", edited)


def test_it_learns_which_columns_to_ignore(tmp_path, monkeypatch):
    frame, y = waves(500, noise_columns=20)
    data = dataset(tmp_path, frame.assign(y=y))
    assert skill(data, KERNEL) > 0.8
    rewritten(monkeypatch, "NUM_ITERATIONS", 0)
    assert skill(data, KERNEL) < 0.2


@pytest.mark.parametrize("kind", ["regression", "multiclass"])
@pytest.mark.slow
def test_regions_do_nearly_as_well_as_the_whole(tmp_path, monkeypatch, kind):
    frame, y = waves(1200, noise_columns=1)
    data = dataset(
        tmp_path, frame.assign(y=y if kind == "regression" else np.digitize(y, [-0.3, 0.3])), kind=kind
    )
    whole = skill(data, KERNEL)
    rewritten(monkeypatch, "REGION_ROWS", 200)
    assert whole != skill(data, KERNEL) > 0.9 * whole > 0.5


def test_rows_that_repeat_with_no_noise_can_be_solved(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(5, size=(2500, 2))).add_prefix("x")
    data = dataset(tmp_path, frame.assign(y=frame["x0"] * 1.5 - frame["x1"]), kind="regression")
    assert skill(data, KERNEL | {"weight_decay": 0.05, "effort": 2}) > 0.99
