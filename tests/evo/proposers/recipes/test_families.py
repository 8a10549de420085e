"""The families that suit only some tables, or need a library of their own."""

import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.profile import TABICL, DataProfile
from openmle_evo.proposers.recipes.recipe import families
from openmle_gym.rows import Split
from tests.evo.proposers.recipes.bench import (
    LIBRARIES,
    TORCH,
    brief,
    dataset,
    holdout,
    predict,
    program,
    skill,
    table,
)
from tests.evo.proposers.recipes.test_programs import TARGETS, made
from tests.evo.proposers.recipes.test_rows import opposed
from tests.gym.sandbox.boxes import require_deep

CATBOOST = (*LIBRARIES, "catboost")


def first(task, count, **environment):
    return [recipe["family"] for recipe in drafts(DataProfile.of(brief(task, **environment)), ())[:count]]


def species(folder):
    """Forty classes of eight rows, in columns whose noise is correlated."""
    random, y = np.random.default_rng(0), np.arange(320) // 8
    values = random.normal(size=(40, 30))[y] + random.normal(size=(320, 30)) @ random.normal(0, 0.3, (30, 30))
    return dataset(folder, pd.DataFrame(values).add_prefix("x").assign(y=[f"s{one}" for one in y]))


def test_discriminant_analysis_goes_early_and_wins_on_many_small_classes(tmp_path):
    data = species(tmp_path)
    assert "discriminant" in first(data.task, 2)
    assert skill(data, {"family": "discriminant"}) > skill(
        data, {"family": "linear", "numbers": "standard", "penalty": 1.0}
    )
    assert "discriminant" not in first(made(tmp_path, "multiclass").task, 14)
    assert "discriminant" not in families(DataProfile.of(brief(made(tmp_path, "regression").task)))


def test_discriminant_analysis_survives_classes_of_one_row(tmp_path):
    data = species(tmp_path)
    for train in (np.arange(0, 320, 8), np.array([0, 1, 8])):
        assert np.isfinite(skill(data, {"family": "discriminant"}, Split(train, np.arange(2, 320, 8))))


def catboost(data, split, task=None, after="", **wanted):
    require_deep()
    code = program(task or data.task, {"family": "catboost", "effort": 0.1} | wanted, libraries=CATBOOST)
    assert "import CatBoost" in code
    return predict(data, code + after, split, seconds=100)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS)
def test_catboost_learns_every_kind_of_task_and_predicts_rows_alone(tmp_path, kind):
    data = made(tmp_path, kind)
    split, encoding = holdout(data), "ordinal" if kind == "several" else "native"
    guess = catboost(data, split, categories=encoding)
    assert data.skill(split.query, data.score(split.query, guess)) > 0.2
    assert np.allclose(catboost(data, Split(split.train, split.query[:1]), categories=encoding), guess[:1])


@pytest.mark.slow
def test_catboost_honours_sample_weights(tmp_path):
    frame = opposed()
    data = dataset(tmp_path, frame, weight="w")
    assert 0.4 < np.polyfit(frame["x"][holdout(data).query], catboost(data, holdout(data)), 1)[0] < 0.8


@pytest.mark.slow
def test_catboost_survives_a_class_of_one_row_and_a_missing_one(tmp_path):
    frame, signal = table(rows=60)
    data = dataset(
        tmp_path, frame[["amount", "colour"]].assign(y=np.take([*"abc"], np.digitize(signal, [-0.5, 0.5])))
    )
    train = np.concatenate([np.flatnonzero(data.y_true[:50] == c)[:n] for c, n in enumerate((6, 0, 1))])
    assert np.isfinite(catboost(data, Split(train, np.arange(50, 60)))).all()


@pytest.mark.slow
def test_catboost_stops_on_a_large_table_when_its_time_is_up(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3))).add_prefix("x")
    data = dataset(tmp_path, frame.assign(y=np.sin(3 * frame["x0"]) * frame["x1"]))
    split, task, errors = holdout(data), data.task.model_copy(update={"rows": 10**6}), []
    for tick in (0, 1000):
        clock = f"import itertools\ntime = SimpleNamespace(monotonic=itertools.count(1, {tick}).__next__)"
        errors.append(data.score(split.query, catboost(data, split, task, clock, effort=0.02)))
    assert errors[0] < 0.8 * errors[1]


def test_tabicl_is_drafted_only_with_its_weights_and_time_for_every_row(tmp_path):
    frame, signal = table()
    task = dataset(tmp_path, frame[["amount", "colour"]].assign(y=signal)).task
    ready = {"libraries": (*TORCH, "tabicl"), "weights": (TABICL,), "seconds": 60}
    assert "tabicl" in first(task, 2, **ready)
    for lacking in ({"libraries": TORCH}, {"weights": ()}, {"seconds": 1}):
        assert "tabicl" not in first(task, 99, **ready | lacking)
    assert "tabicl" not in first(task.model_copy(update={"sample_weight": "w"}), 99, **ready)
    assert not DataProfile.of(brief(task, **ready)).weights(image=False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_tabicl_is_loaded_from_the_cache_and_predicts_rows_alone(tmp_path, monkeypatch, kind):
    """The checkpoint is small and random, so this shows nothing of the model's skill."""
    tabicl, torch = pytest.importorskip("tabicl"), pytest.importorskip("torch")
    estimator = tabicl.TabICLRegressor() if kind == "regression" else tabicl.TabICLClassifier()
    config = {"max_classes": 0 if kind == "regression" else 10, "embed_dim": 32, "icl_num_blocks": 1}
    network = pytest.importorskip("tabicl._model.tabicl").TabICL(**config)
    torch.manual_seed(0)
    weights = {name: value + torch.randn(value.shape) / 10 for name, value in network.state_dict().items()}
    cache = tmp_path / f"models--{TABICL.replace('/', '--')}"
    for folder in ("refs", "snapshots/0"):
        (cache / folder).mkdir(parents=True)
    (cache / "refs/main").write_text("0")
    torch.save(
        {"config": config, "state_dict": weights}, cache / "snapshots/0" / estimator.checkpoint_version
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    frame, signal = table(rows=80)
    data = dataset(tmp_path, frame[["amount", "gappy", "colour"]].assign(**TARGETS[kind](signal)))
    wanted, split = {"family": "tabicl", "effort": 0.25}, holdout(data)
    code = program(data.task, wanted, libraries=(*TORCH, "tabicl"), weights=(TABICL,))
    assert "from tabicl import" in code
    guess = predict(data, code, split)
    assert guess.std(axis=0).all()
    assert np.allclose(predict(data, code, Split(split.train, split.query[:1])), guess[:1], rtol=1e-4)
