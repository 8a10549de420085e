import ast

import numpy as np
import pandas as pd
import pytest

from openmle_evo.ensemble.best_py import with_header
from openmle_evo.records.node import Node
from openmle_gym.loading.load import load
from tests.evo.inprocess import task

CODE = '"""The mean."""\n\nx = 1\n'


@pytest.fixture
def source(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "y"])
    return task(tmp_path, frame, 100)


def node(**fields):
    return Node(**{"id": 7, "operator": "draft", "status": "ok", "score": 0.25} | fields)


def test_the_header_gives_the_score_and_the_plan(source):
    headed = with_header(CODE, node(plan="Take\nthe mean."), load(source).task)
    assert (
        headed
        == f"# OpenMLE's node 7: rmse 0.25 out of fold (lower is better).\n# Plan: Take the mean.\n\n{CODE}"
    )


def test_a_recipes_plan_is_its_docstring(source):
    recipe = node(plan="linear: defaults", decisions={"family": "linear"})
    assert "Plan" not in with_header(CODE, recipe, load(source).task)


@pytest.mark.parametrize(
    "plan", ["a\rraise SystemExit\x0c\x00\u2028", "Target encoding: smoothed", "word " * 99]
)
def test_a_plan_never_changes_what_runs(source, plan):
    headed = with_header(CODE, node(plan=plan), load(source).task)
    assert ast.dump(ast.parse(headed.encode())) == ast.dump(ast.parse(CODE))


def test_a_shebang_stays_first_and_an_earlier_header_goes(source):
    code, own = f"#!/usr/bin/env python\n# Mine.\n{CODE}", load(source).task
    again = with_header(with_header(code, node(id=3, plan="Old."), own), node(), own)
    assert again == with_header(code, node(), own)
    assert again.startswith("#!/usr/bin/env python\n# OpenMLE's node 7") and again.endswith(
        f"# Mine.\n{CODE}"
    )
