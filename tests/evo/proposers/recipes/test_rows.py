"""Which rows a program learns from, and how much from each."""

import re

import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.recipes.blocks import BLOCKS
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, options
from openmle_gym.rows import Split
from openmle_gym.task import Column
from tests.evo.proposers.recipes.bench import (
    FAMILIES,
    brief,
    dataset,
    frame_of,
    holdout,
    imported,
    predict,
    program,
    skill,
    table,
)


def alike_alone(data, code):
    split = holdout(data)
    alone = predict(data, code, Split(split.train, split.query[:9]))
    return np.allclose(alone, predict(data, code, split)[:9], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_prediction_does_not_depend_on_the_other_test_rows(tmp_path, family):
    frame, signal = table(rows=400)
    data = dataset(tmp_path, frame.assign(shop=[f"s{int(s * 20)}" for s in signal], y=signal))
    open_ = options(DataProfile.of(brief(data.task)), family)
    for turn in range(4):
        used = {name: list(filter(None, values)) for name, values in open_.items() if name in BLOCKS}
        wanted = {name: values[turn % len(values)] for name, values in used.items()}
        assert alike_alone(data, program(data.task, wanted | {"family": family, "effort": 0.1})), wanted


def test_grades_and_regions_do_not_depend_on_the_other_test_rows(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3))).add_prefix("x")
    data = dataset(tmp_path, frame.assign(y=np.digitize(frame["x0"], [-1, 0, 1])), metric="qwk")
    assert alike_alone(data, program(data.task, {"family": "linear"}))
    data = dataset(tmp_path, frame.assign(y=np.sin(3 * frame["x0"]) * frame["x1"]))
    code = program(data.task, {"family": "kernel", "effort": 0.1})
    assert alike_alone(data, re.sub(r"REGION_ROWS = \d+", "REGION_ROWS = 60", code))


def sampled(data, count):
    """The rows that a program keeps, where it believes the table to be huge."""
    rows = frame_of(data, holdout(data).train, labelled=True)
    with imported(program(data.task.model_copy(update={"rows": 10**9}), {"family": "linear"})) as module:
        module.MAX_ROWS = count
        return rows.iloc[module.choose_rows(rows, 100)]


@pytest.mark.parametrize("kind", ["multiclass", "multilabel"])
def test_a_sample_keeps_every_class(tmp_path, kind):
    y = np.concatenate([np.repeat(np.arange(2, 22), 4), np.arange(1920) % 3 // 2])
    labels = pd.get_dummies(y, prefix="y", dtype=int)
    targets = labels if kind == "multilabel" else pd.DataFrame({"y": [f"c{c}" for c in y]})
    data = dataset(
        tmp_path, targets.assign(x=np.random.default_rng(0).random(2000)), tuple(targets), kind=kind
    )
    kept = sampled(data, 200)[list(targets)].value_counts()
    assert (kept.sum(), len(kept)) == (200, 22)
    assert 1.3 < kept.iloc[0] / kept.iloc[1] < 3


def test_a_small_table_of_many_classes_is_not_sampled(tmp_path):
    data = dataset(
        tmp_path, pd.DataFrame({"x": np.arange(800) % 71, "y": [f"c{i % 80}" for i in range(800)]})
    )
    numbers = (Column(name=f"x{i}", type="number", distinct=800, missing=0) for i in range(200))
    columns = (*numbers, Column(name="photo", type="image", distinct=800, missing=0))
    profile = DataProfile.of(brief(data.task.model_copy(update={"columns": columns})))
    assert Sampling.of(profile, complete(profile, {"effort": 0.5})).rows(1) >= 800


def opposed(rows=1200):
    """A fifth of the rows have slope 1 and weight 20, and the rest slope -1: weighted, it is 2/3."""
    random = np.random.default_rng(0)
    heavy, x = random.random(rows) < 0.2, random.normal(size=rows).round(1)
    weight = np.where(heavy, 20, random.random(rows) > 0.02)
    return pd.DataFrame({"x": x, "w": weight, "y": np.where(heavy, x, -x) + random.normal(0, 0.05, rows)})


@pytest.mark.parametrize("kind", ["regression", "binary"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_every_family_honours_sample_weights(tmp_path, family, kind):
    frame = opposed()
    data = dataset(tmp_path, frame if kind == "regression" else frame.assign(y=frame["y"] > 0), weight="w")
    split = holdout(data)
    guess = predict(data, program(data.task, {"family": family, "effort": 0.25}), split)
    slope = np.polyfit(frame["x"][split.query], guess, 1)[0]
    assert 0.4 < slope < 0.8 if kind == "regression" else slope > 0.15


@pytest.mark.parametrize(
    "wanted", [{"categories": "target"}, {"words": "scores"}, {"words": "scores and odds"}]
)
def test_encodings_of_the_target_honour_sample_weights(tmp_path, wanted):
    frame = opposed()
    side = np.where(frame["x"] > 0, "up", "down")
    cells = side if "categories" in wanted else [f"this one went {s} on day {i}" for i, s in enumerate(side)]
    data = dataset(tmp_path, frame.assign(x=cells, y=frame["y"] > 0), weight="w")
    code = program(data.task, wanted | {"family": "forest", "effort": 0.1})
    column = -1 if "words" in wanted else 0
    train, rows = (frame_of(data, part, labelled=True) for part in (holdout(data).train, holdout(data).query))
    with imported(code) as module:
        X = module.encode(rows, module.fit(train, {}, 2))
    assert np.corrcoef(X[:, column], rows["x"].str.contains("up"))[0, 1] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_option_works_with_sample_weights(tmp_path, family):
    frame, signal = table()
    frame["w"] = np.random.default_rng(0).integers(4, size=len(frame))
    for y, metric in ((signal, "rmse"), (np.digitize(signal, [-0.5, 0.5]), "f1_macro")):
        data = dataset(tmp_path, frame.assign(y=y), weight="w", metric=metric)
        open_ = options(DataProfile.of(brief(data.task)), family)
        for turn in range(4):
            wanted = {name: values[turn % len(values)] for name, values in open_.items()}
            assert skill(data, wanted | {"family": family, "effort": 0.1}) > -1, wanted


@pytest.mark.slow
def test_a_wide_table_is_screened_by_sample_weights(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 1010))).add_prefix("x")
    heavy = np.arange(300) % 3 == 0
    frame = frame.assign(y=np.where(heavy, 2, -1) * frame["x7"], w=np.where(heavy, 50, 1))
    assert skill(dataset(tmp_path, frame, weight="w"), {"family": "linear", "screen": 33}) > 0.3


def test_strings_are_looked_up_by_sample_weights(tmp_path):
    heavy = np.arange(210) % 7 == 0
    keys = [f"k{i % 3}" for i in range(210)]
    frame = pd.DataFrame({"key": keys, "w": np.where(heavy, 50, 1), "y": np.where(heavy, keys, "other")})
    data = dataset(tmp_path, frame, weight="w", kind="string")
    assert "other" not in predict(data, program(data.task, {}), holdout(data))
