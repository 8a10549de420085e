import asyncio
import re

import pytest

from openmle_evo.proposers.hyperparameters import HyperparameterProposer, find_hyperparameters
from openmle_evo.records.context import Context, Parent
from openmle_evo.records.node import Node
from openmle_gym.staged.source import parse

PROGRAM = """# naïve café: learning_rate=0.3 in a comment
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
SEED = 7; note = "é max_depth=3"; LEARNING_RATE = 1e-1   # keep me
X, y = make_classification(n_samples=40, random_state=SEED)
params = {"max_leaf_nodes": 2,   "l2_regularization": 0, "max_bins": 255, "max_iter": 3}
HistGradientBoostingClassifier(learning_rate=LEARNING_RATE, **params).fit(X, y)
RandomForestClassifier(
    n_estimators = 2, min_samples_split=2, max_features=1.0, n_jobs=1, random_state=42, bootstrap=True
).fit(X, y)
"""


def tune(code, seed=0, seen=lambda code: False):
    node = Node(id=1, operator="draft", status="ok", score=1.0, decisions={"family": "forest"})
    parent = Parent(node=node, code=code, log="")
    context = Context.model_construct(id=2, operator="improve", parents=(parent,), seed=seed)
    return asyncio.run(HyperparameterProposer(seen).propose(context))


@pytest.mark.parametrize("code", [PROGRAM, PROGRAM.replace("\n", "\r\n"), "\ufeff" + PROGRAM])
def test_only_the_digits_of_hyperparameters_change(code):
    for seed in range(20):
        child = tune(code, seed)
        assert child.code != code
        assert child.decisions is None
        assert re.sub(r"\d[\d.e-]*", "N", child.code) == re.sub(r"\d[\d.e-]*", "N", code)
        for kept in ["learning_rate=0.3 in", "SEED = 7;", "max_depth=3", "=40", "n_jobs=1, random_state=42"]:
            assert kept in child.code


def test_values_stay_legal_over_many_generations():
    code = PROGRAM
    for seed in range(30):
        code = tune(code, seed).code
        exec(code, {})
    before, after = (find_hyperparameters(text.encode()) for text in (PROGRAM, code))
    assert [one.name for one in before] == [one.name for one in after]


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("f(C=1, gamma=0.1, reg_alpha=0)", ["C", "gamma", "reg_alpha"]),
        ("nn.Dropout(0.2); p['lr'] = 1e-3; N_EPOCHS: int = 5", ["dropout", "lr", "N_EPOCHS"]),
        ("def fit(X, y, svc__max_iter=10): pass", ["svc__max_iter"]),
        ("f(hidden_layer_sizes=(64, 32))", ["hidden_layer_sizes"] * 2),
        ("f(max_depth=-1, max_features=1, min_samples_leaf=0.1, subsample=True, l1_ratio=1.0)", []),
        ("f(objective='quantile', alpha=0.9)", []),
        ("C = 3; depth = 1; grade_c = 2; codes = {'a': 1, 'c': 3}; print(f'{g(lr=0.1)}')", []),
        ("KFold(n_splits=5, random_state=1); f(num_class=3, axis=1, verbose=1, test_size=0.2)", []),
    ],
)
def test_hyperparameters_are_told_from_other_numbers(code, names):
    assert [one.name for one in find_hyperparameters(code.encode())] == names


def test_it_says_so_when_there_is_no_hyperparameter():
    child = tune("print(1)")
    assert child.code == ""
    assert "no hyperparameter" in child.plan


def test_it_repeats_for_a_seed_but_avoids_what_was_tried():
    first = tune(PROGRAM)
    assert tune(PROGRAM) == first
    assert tune(PROGRAM, seen=first.code.__eq__).code not in ("", first.code)
    assert tune(PROGRAM, seen=lambda code: True).code == ""


STAGED = """BATCH_SIZE = 64
LEARNING_RATE = 0.1
def prepare_vectors(rows): return embed(rows, BATCH_SIZE, min_df=2)
def fit(rows, features, seconds): return train(features, LEARNING_RATE)
def predict(model, rows, features): return model(features)
"""


def test_what_would_prepare_features_again_is_changed_last():
    for seed in range(10):
        assert tune(STAGED, seed).plan.startswith("Tune LEARNING_RATE")
        assert parse(tune(STAGED, seed).code).prepare == parse(STAGED).prepare
    child = tune(STAGED, seen=lambda code: parse(code).prepare == parse(STAGED).prepare)
    assert parse(child.code).prepare != parse(STAGED).prepare
