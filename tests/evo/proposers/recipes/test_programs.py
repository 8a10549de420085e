import re
from random import Random

import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.recipes.blocks import BLOCKS
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.profile import TABICL, DataProfile
from openmle_evo.proposers.recipes.recipe import complete, families, options
from openmle_evo.proposers.recipes.script import render
from openmle_gym.loading.load import load
from openmle_gym.metrics.builtin import METRICS
from openmle_gym.rows import Split
from openmle_gym.source import Source
from openmle_gym.staged import source
from openmle_gym.task import Column, SideTable
from tests.evo.proposers.recipes.bench import (
    AWKWARD,
    FAMILIES,
    TORCH,
    WEIGHTS,
    brief,
    dataset,
    holdout,
    imported,
    lint,
    predict,
    program,
    skill,
    table,
)

pytestmark = pytest.mark.slow

TARGETS = {
    "binary": lambda s: {"y": np.where(s > 0, "None", "007")},
    "multiclass": lambda s: {"y": np.take(["007", "None", "True"], np.digitize(s, [-0.5, 0.5]))},
    "multilabel": lambda s: {"y": s > 0, AWKWARD + "z": s < 0.5},
    "regression": lambda s: {"y": np.exp(s / 2) * 100},
    "several": lambda s: {"y": s - 10, "z": -3 * s},
}


def made(folder, kind, **settings):
    frame, signal = table()
    targets = TARGETS[kind](signal)
    return dataset(folder, frame.assign(**targets), tuple(targets), **settings)


@pytest.mark.parametrize("kind", TARGETS)
def test_every_family_learns_every_kind_of_task(tmp_path, kind):
    data = made(tmp_path, kind)
    assert {column.type for column in data.task.columns} == {"number", "category", "date", "text"}
    for family in FAMILIES:
        assert skill(data, {"family": family, "effort": 0.5}) > 0.2, family


@pytest.mark.parametrize("family", FAMILIES)
def test_every_option_gives_a_working_program(tmp_path, family):
    for kind in ("multiclass", "regression"):
        data = made(tmp_path, kind)
        open_ = options(DataProfile.of(brief(data.task)), family)
        named = {n: v for n, v in open_.items() if n in BLOCKS or isinstance(v[0], str | bool)}
        for turn in range(1, max(map(len, named.values()))):
            wanted = {name: values[turn % len(values)] for name, values in named.items()}
            assert skill(data, wanted | {"family": family, "effort": 0.25}) > -1, wanted


@pytest.mark.parametrize("metric", [name for name, metric in METRICS.items() if not metric.scaled])
def test_every_metric_gets_the_form_that_it_scores(tmp_path, metric):
    for kind in set(METRICS[metric].kinds) - {"string"}:
        assert skill(made(tmp_path, kind, metric=metric), {"effort": 0.25}) > 0.3, kind


@pytest.mark.parametrize("family", FAMILIES)
def test_classes_missing_from_the_training_rows_are_survived(tmp_path, family):
    data = made(tmp_path, "multiclass")
    rows = np.arange(data.task.rows)
    for kept in ([0, 2], [1]):
        train = rows[np.isin(data.y_true, kept) & (rows >= 30)]
        wanted = {"family": family, "effort": 0.1, "words": "scores and odds"}
        assert np.isfinite(skill(data, wanted, Split(train, rows[:30])))


@pytest.mark.parametrize("column", [AWKWARD, "colour", "opened", "remark", "same"])
def test_a_tiny_table_of_one_column_is_survived(tmp_path, column):
    frame, signal = table(rows=12)
    data = dataset(tmp_path, frame[[column]].assign(y=signal))
    for family in FAMILIES:
        assert np.isfinite(skill(data, {"family": family, "effort": 0.1}))


@pytest.mark.parametrize("kind", ["multiclass", "several"])
def test_the_programs_for_a_large_table_learn_too(tmp_path, kind):
    data = made(tmp_path, kind, metric="qwk" if kind == "multiclass" else "rmse")
    split, task = holdout(data), data.task.model_copy(update={"rows": 10**6})
    for family in FAMILIES:
        guess = predict(data, program(task, {"family": family, "effort": 0.5}), split)
        assert data.skill(split.query, data.score(split.query, guess)) > 0.2, family


@pytest.mark.parametrize("family", ["lightgbm", "network"])
def test_a_fit_on_a_large_table_stops_when_its_time_is_up(tmp_path, family):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3))).add_prefix("x")
    data = dataset(tmp_path, frame.assign(y=np.sin(3 * frame["x0"]) * frame["x1"]))
    code, split = program(data.task.model_copy(update={"rows": 10**6}), {"family": family}), holdout(data)
    errors = []
    for tick in (0, 1000):
        clock = f"import itertools, types\ntime = types.SimpleNamespace(monotonic=itertools.count(1, {tick}).__next__)"
        errors.append(data.score(split.query, predict(data, code + clock, split, seconds=100)))
    assert errors[0] < 0.7 * errors[1]


def test_a_wide_table_gets_a_short_program(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 1100))).add_prefix("x")
    data = dataset(tmp_path, frame.assign(y=frame["x399"] > 0, kind="a"))
    assert len(program(data.task, {})) < 6000
    assert skill(data, {"effort": 0.25}) > 0.8


def test_the_pieces_of_a_code_are_features(tmp_path):
    frame, _ = table(rows=600)
    data = dataset(tmp_path, frame[["code"]].assign(y=frame["code"].str.split("/").str[1].astype(int)))
    assert skill(data, {"codes": True}) > 0.9
    assert skill(data, {"codes": False}) < 0.5


def test_the_spelling_of_a_name_is_a_feature(tmp_path):
    trades = np.random.default_rng(0).choice(["bank", "mines", "foods"], 400)
    data = dataset(tmp_path, pd.DataFrame({"firm": [f"x{i}{t}" for i, t in enumerate(trades)], "y": trades}))
    assert data.task.columns[0].type == "category"
    assert skill(data, {"names": "scores", "codes": False}) > 0.9
    assert skill(data, {"names": False, "codes": False}) < 0.2


def test_linear_leaves_survive_numbers_of_very_different_sizes(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 3)), columns=["a", "b", "c"])
    frame["y"] = frame["a"] + np.sin(frame["b"]) + random.normal(0, 0.1, 1000)
    frame = frame.assign(stamp=1.6e9 + 1000 * frame["c"].round(), again=lambda frame: frame["stamp"] * 3)
    assert skill(dataset(tmp_path, frame), {"linear_tree": True}) > 0.8


def test_strings_are_looked_up_or_copied(tmp_path):
    words = [["1", "NA", "2", f"word{i}", f"a\r{i}"][i % 5] for i in range(200)]
    after = [{"1": "one", "2": "two"}.get(word, word) for word in words]
    frame = pd.DataFrame({"noise": np.arange(200) * 7 % 191, "before": words, "y": after})
    frame.to_parquet(tmp_path / "words.parquet")
    assert skill(load(Source(task=str(tmp_path / "words.parquet"), target="y", kind="string")), {}) == 1


def test_a_program_repeats_exactly(tmp_path):
    data = made(tmp_path, "regression")
    for family in FAMILIES:
        wanted = {"family": family, "effort": 0.1}
        assert skill(data, wanted) == skill(data, wanted)
        assert "import time" not in program(data.task, wanted)


def test_every_program_passes_ruff_and_has_no_dead_code(tmp_path):
    random, folder = Random(0), tmp_path / "programs"
    folder.mkdir()
    tasks = [
        made(tmp_path, kind, metric=m).task
        for m in METRICS
        for kind in set(METRICS[m].kinds) - {"string"}
        if not METRICS[m].scaled
    ]
    tasks += [made(tmp_path, "several").task, tasks[0].model_copy(update={"kind": "string"})]
    files = [Column(name=type, type=type, distinct=300, missing=0) for type in ("image", "audio", "file")]
    columns = [column for column in (*tasks[0].columns, *files) if column.name != AWKWARD]
    everything = (*TORCH, "catboost", "tabicl"), (*WEIGHTS, TABICL)
    side = SideTable(name="more.csv", columns=("day", "size"), keys={"day": "opened"}, repeats=True)
    for number in range(160):
        change = {
            "columns": tuple(random.sample(columns, random.randint(1, len(columns)))),
            "rows": random.choice([300, 20_000, 10**7]),
            "sample_weight": random.choice([None, None, "w"]),
            "side_tables": random.choice([(), (), (side,)]),
        }
        profile = DataProfile.of(brief(random.choice(tasks).model_copy(update=change), *everything, 600))
        family = random.choice(families(profile))
        wanted = {name: random.choice(values) for name, values in options(profile, family).items()}
        code = render(profile, complete(profile, wanted | {"family": family}))
        (folder / f"p{number}.py").write_text(code)
        assert source.parse(code)
        assert not re.search(r"\b(RECIPE|KIND|REGRESSION|TUNED|LARGE|Array|Learnt)\b", code)
        for name in re.findall(r"(?m)^(?:def )?(?!prepare_|fit\(|predict\()(\w+)(?: =|\()", code):
            assert len(re.findall(rf"\b{name}\b", code)) > 1, name
    assert lint(folder) == ""


@pytest.mark.parametrize(("rows", "columns"), [(3_000_000, 30), (20_000, 5000)])
def test_a_huge_table_is_sampled_to_fit_the_limits(tmp_path, rows, columns):
    many = tuple(Column(name=f"x{i}", type="number", distinct=rows, missing=0) for i in range(columns))
    task = made(tmp_path, "binary").task.model_copy(update={"rows": rows, "columns": many})
    profile = DataProfile.of(brief(task))
    for family in FAMILIES:
        sampling = Sampling.of(profile, complete(profile, {"family": family}))
        assert sampling.rows(2) < sampling.rows(20)
        assert sampling.rows(1e6) * columns * 32 < profile.limits.memory
        with imported(program(task, {"family": family})) as module:
            labels = pd.DataFrame({"y": np.arange(rows) % 2})
            assert len(module.choose_rows(labels, 2 * sampling.time_share)) == int(sampling.rows(2))
