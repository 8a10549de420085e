"""Which programs are staged, and what code each stage reaches."""

import pytest

from openmle_gym.staged.source import parse

PROGRAM = """\
import json
import numpy as np
import sklearn.linear_model

SIZE = 8
ALPHA = 1.0
TABLE = {"scale": 2}
TABLE["shift"] = 1
OPTIONS = dict(alpha=ALPHA, size=SIZE)
seen = []


def scaled(values):
    return values * TABLE["scale"] * SIZE + json.loads("0")


def prepare_x(rows):
    return scaled(np.asarray(rows["a"]))


def fit(rows, features, seconds):
    return sklearn.linear_model.Ridge(OPTIONS["alpha"]), seen


def predict(model, rows, features):
    return np.zeros(len(rows))


if __name__ == "__main__":
    print("alone")
"""


def reached(code):
    return parse(code).prepare["x"]


@pytest.mark.parametrize(
    "code",
    [
        "print('seconds')",
        "def fit(X, y, seconds): pass\ndef predict(model, rows, features): pass",
        "def fit(rows, features, seconds): pass",
        "class A:\n def fit(rows, features, seconds): pass\n def predict(model, rows, features): pass",
        PROGRAM + "(",
    ],
)
def test_other_programs_are_plain(code):
    assert parse(code) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ALPHA = 1.0", "ALPHA = 2.0  # stronger"),
        ("SIZE = 8", "SIZE = (\n8)  # the same"),
        ("sklearn.linear_model", "sklearn.kernel_ridge"),
        ("np.zeros", "np.ones"),
        ("seen = []", "seen = np.logspace(0, SIZE)"),
        ("alone", "by itself"),
    ],
)
def test_code_that_prepare_does_not_reach_leaves_its_key(old, new):
    assert reached(PROGRAM.replace(old, new)) == reached(PROGRAM)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SIZE = 8", "SIZE = 9"),
        ('"scale": 2', '"scale": 3'),
        ('"shift"] = 1', '"shift"] = 2'),
        ("values *", "values +"),
        ("import json", "import ujson as json"),
        ("import json", "import json, os\nimport plugin"),
        ("seen = []", "seen = []\nSIZE += 1"),
        ("seen = []", "seen = []\nnp.random.seed(1)"),
        ("seen = []", "seen = TABLE.pop('scale')"),
        ("seen = []", "seen = setattr(json, 'loads', int)"),
        ("seen = []", "def grow():\n    global SIZE\n    SIZE = 9\nseen = grow()"),
        ("seen = []", "def put(table):\n    table['scale'] = 9\nseen = put(TABLE)"),
        ("seen = []", "def mark(f):\n    TABLE['scale'] = 9\n@mark\ndef seen(): pass"),
    ],
)
def test_any_code_that_may_change_its_result_changes_its_key(old, new):
    assert reached(PROGRAM.replace(old, new)) != reached(PROGRAM)


def test_fit_is_spared_what_only_prepare_needs_and_keeps_its_line_numbers():
    fit = parse(PROGRAM).fit
    assert "json" not in fit and "scaled" not in fit and "alone" not in fit and "numpy" in fit
    line = "def fit(rows, features, seconds):"
    assert fit.splitlines().index(line) == PROGRAM.splitlines().index(line)


def test_a_helper_with_more_arguments_is_no_stage():
    assert parse(PROGRAM + "def prepare_batch(x, y): pass").prepare.keys() == {"x"}


def test_a_function_that_the_program_calls_itself_is_no_stage():
    code = PROGRAM.replace("np.zeros(len(rows))", "prepare_data(rows)") + "def prepare_data(frame): pass"
    assert parse(code).prepare.keys() == {"x"}


def test_a_network_that_only_prepare_uses_is_not_loaded_for_fit():
    code = PROGRAM.replace("seen = []", "seen = np.device('cpu')\nNET = np.load('weights').to(seen)")
    program = parse(code.replace("return scaled(", "return NET("))
    assert "weights" in program.prepare["x"] and "weights" not in program.fit
