import asyncio
import contextlib
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.primer import Primer
from openmle_evo.records.context import Context
from openmle_gym.evaluation import staging
from openmle_gym.rows import Split
from tests.evo.proposers.recipes.bench import brief, dataset, holdout


def predict(data, code, split):
    """Run a plain script. Fails unless its submission is valid."""
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.chdir(name),
        warnings.catch_warnings(action="ignore"),
    ):
        Path("input").mkdir()
        staging.stage(data, split, Path("input"))
        exec(code, {})
        return data.read(split, Path("submission.csv").read_bytes())


def programs(task, count):
    seen = []
    for id in range(count):
        context = Context(id=id, brief=brief(task), operator="draft")
        seen.append(asyncio.run(Primer(seen.__contains__).propose(context)).code)
    return seen


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": random.normal(size=300), "shop": random.choice(list("abcdefg"), 300)})


def test_the_probability_is_that_of_the_positive_class_however_it_sorts(tmp_path, frame):
    data = dataset(
        tmp_path, frame.assign(y=np.where(frame["x"] > 1, "fraud", "ok")), metric="average_precision"
    )
    split = holdout(data)
    assert data.task.classes == ("ok", "fraud")
    assert data.score(split.query, predict(data, programs(data.task, 1)[0], split)) > 0.9


def test_sample_weights_are_used(tmp_path, frame):
    heavy = np.arange(300) % 5 == 0
    frame = frame.assign(y=np.where(heavy, 1, -1) * frame["x"], w=np.where(heavy, 20, 1))
    data = dataset(tmp_path, frame, weight="w")
    split, codes = holdout(data), programs(data.task, 50)
    assert np.polyfit(frame["x"][split.query], predict(data, codes[0], split), 1)[0] > 0.5
    assert not any("KNeighbors" in code for code in codes)


def test_a_prediction_does_not_depend_on_the_other_test_rows(tmp_path, frame):
    data = dataset(tmp_path, frame.assign(y=frame["x"] ** 3))
    split = holdout(data)
    for code in programs(data.task, 9):
        alone = predict(data, code, Split(split.train, split.query[:3]))
        assert alone == pytest.approx(predict(data, code, split)[:3])
