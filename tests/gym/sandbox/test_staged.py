"""Conformance: staged programs in every backend, and what each stage cannot reach."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from openmle_gym.evaluation import staging
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.source import Source
from openmle_gym.staged import cache
from openmle_gym.staged.standalone import standalone
from openmle_gym.system import paths
from tests.gym.pictures import load_pictures, pictures

LIMITS = Limits(seconds=60, memory=2 << 30, fit_seconds=7)
FIRST, SECOND = Split(np.arange(400), np.arange(400, 600)), Split(np.arange(200, 600), np.arange(200))
LINEAR = """
import numpy as np

POWER = 1

class Line:
    def __init__(self, weights):
        self.weights = weights

def prepare_x(rows):
    print("preparing")
    return rows[["a", "b"]].to_numpy() ** POWER

def fit(rows, features, seconds):
    print("fitting", len(rows), seconds)
    return Line(np.linalg.lstsq(features["x"], rows["y"].to_numpy())[0])

def predict(model, rows, features):
    return features["x"] @ model.weights
"""
# The environment, and the bytes of every file in reach that is no part of the installation.
EVERYTHING = """
import os, sys
import numpy as np

def everything():
    tops = ["input/", ".", os.environ["TMPDIR"], "/openmle", "/dev/shm" if os.path.exists("/openmle") else "."]
    paths = [os.path.join(top, name) for each in tops for top, _, names in os.walk(each) for name in names]
    paths = [path for path in paths if not path.startswith((sys.prefix + "/", sys.base_prefix + "/"))]
    return b"".join(open(path, "rb").read() for path in paths if not path.endswith((".py", ".pyc"))) + repr(os.environ).encode()

def count(numbers):
    seen = everything()
    return sum(np.float64(x).tobytes() in seen or repr(x).encode() in seen for x in numbers)
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(650, 3)), columns=["a", "b", "y"])
    frame = frame.assign(y=2 * frame.a + frame.b + frame.y / 100, word=["007", "x", None, "NA?", "é"] * 130)
    folder = tmp_path_factory.mktemp("line")
    frame[:600].to_csv(folder / "train.csv", index=False)
    frame[600:].drop(columns="y").to_csv(folder / "test.csv", index=False)
    return load(Source(task=str(folder / "train.csv"), test=folder / "test.csv", target="y"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Gives each test a feature cache of its own."""
    folder = paths.cache(f"features-{os.getpid()}-{tmp_path.name}")
    monkeypatch.setattr(cache, "_root", lambda: paths.cache(folder.name))
    yield
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def run(box, dataset):
    evaluator = Evaluator(box.sandbox)
    return lambda program, split=FIRST, **more: evaluator.run(program, dataset, split, LIMITS, **more)


def right(result, dataset, split=FIRST):
    assert result.status == "ok", result.log
    return np.abs(result.predictions - dataset.y_true[split.query]).max() < 0.1


def test_features_are_prepared_once_for_every_fold_and_relative(run, dataset):
    first = run(LINEAR)
    assert right(first, dataset) and "fitting 400 7" in first.log and "preparing" in first.log
    relative = run(LINEAR.replace("@ model.weights", "@ model.weights + 1e-9"), SECOND)
    assert right(relative, dataset, SECOND) and "preparing" not in relative.log
    assert run(LINEAR).times.prepare == 0


def test_a_saved_model_predicts_other_rows_with_no_fit(run, dataset):
    again = run(LINEAR, SECOND, model=run(LINEAR).model)
    assert right(again, dataset, SECOND) and "fitting" not in again.log and again.times.fit == 0


def test_changed_code_never_gets_the_old_features(run, dataset):
    assert right(run(LINEAR), dataset)
    squared = run(LINEAR.replace("POWER = 1", "POWER = 2"))
    assert "preparing" in squared.log and not right(squared, dataset)


def flip_a_bit(monkeypatch):
    for path in cache._root().glob("*/*-*"):
        content = bytearray(path.read_bytes())
        content[-1] ^= 0x40
        path.write_bytes(content)


HARMS = {
    "deleted": lambda _: shutil.rmtree(cache._root()),
    "cut short": lambda _: [path.write_bytes(path.read_bytes()[:200]) for path in cache._root().glob("*/*")],
    "one bit": flip_a_bit,
    "full": lambda monkeypatch: (monkeypatch.setattr(cache, "MOST_BYTES", 0), cache.trim()),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_cache_costs_only_time(run, harm, monkeypatch):
    run(LINEAR)
    before = run(LINEAR, SECOND)
    HARMS[harm](monkeypatch)
    after = run(LINEAR, SECOND)
    assert "preparing" in after.log and np.array_equal(after.predictions, before.predictions)


def test_each_stage_reaches_only_its_own_rows_and_labels(run, dataset):
    labels, cells = dataset.y_true.tolist(), dataset.features["a"].to_pylist()
    program = f"""{EVERYTHING}
def prepare_x(rows):
    assert "y" not in rows and count({labels}) == 0
    return rows["a"].to_numpy()

def fit(rows, features, seconds):
    assert count({labels[:400]}) == 400 == count({cells[:400]})
    assert count({labels[400:] + cells[400:]}) == 0
    return None

def predict(model, rows, features):
    assert "y" not in rows and count({labels}) == 0
    return features["x"]
"""
    run(program, SECOND)  # Its labels have been in this sandbox, and its features fill the cache.
    result = run(program)
    assert result.status == "ok", result.log


def test_nothing_that_fit_writes_reaches_another_split(run, dataset):
    program = f"""{EVERYTHING}
def prepare_x(rows):
    return rows["a"].to_numpy()

def fit(rows, features, seconds):
    assert np.array_equal(features["x"], rows["a"])
    features["x"][:] = rows["y"]
    for path in ("left", os.environ["TMPDIR"] + "/left"):
        rows["y"].to_numpy().tofile(path)

def predict(model, rows, features):
    assert count({dataset.y_true.tolist()}) == 0 and np.array_equal(features["x"], rows["a"])
    return features["x"]
"""
    results = [run(program, split) for split in (FIRST, SECOND, FIRST)]
    assert [result.status for result in results] == ["ok"] * 3, results


FORMS = {
    "frame": ("rows[['a', 'word']]", "x['a']"),
    "categories": ("rows[['a']].astype('category')", "x['a'].cat.categories[x['a'].cat.codes]"),
    "list": ("[{'a': np.full(1 + (a > 0), a)} for a in rows['a']]", "[entry['a'][0] for entry in x]"),
    "sparse": ("sparse.coo_matrix(rows[['a']].to_numpy())", "x.toarray()[:, 0]"),
    "strings": ("np.array([repr(a) for a in rows['a']])", "x.astype(float)"),
}


@pytest.mark.parametrize("box", ["local"], indirect=True)
@pytest.mark.parametrize("form", FORMS)
def test_features_of_each_form_line_up_with_their_rows(run, dataset, form):
    made, read = FORMS[form]
    program = f"""
import numpy as np
from scipy import sparse

def prepare_x(rows):
    return {made}

def fit(rows, features, seconds):
    assert np.array_equal(predict(None, rows, features), rows["a"])

def predict(model, rows, features):
    x = features["x"]
    return {read}
"""
    for split in (FIRST, SECOND):
        result = run(program, split)
        assert result.status == "ok", result.log
        assert np.array_equal(result.predictions, dataset.features["a"].take(split.query))


MISTAKES = [
    ("** POWER", "- rows['a'].mean()", "prepare_x must give a row the same result"),
    ("** POWER", "* [0, 1] + np.c_[np.full(len(rows), 2e9), np.arange(len(rows))]", "the same result"),
    ("@ model.weights", "@ model.weights * (len(rows) > 1)", "when asked for alone"),
    ("** POWER", "[1:]", "an entry for each row"),
    ("@ model.weights", "@ model.weights - rows['a'].mean()", "predict must give a row the same result"),
    (
        'features["x"] @ model.weights',
        "(features['x'] @ model.weights).squeeze()",
        "also work on a few, and on one",
    ),
    ("@ model.weights", "", "predict must return 1 value(s) for each row"),
    ("return Line(", "return lambda: Line(", "must be picklable"),
    ('rows["y"]', 'rows["z"]', 'program.py", line 16, in fit'),
]


@pytest.mark.parametrize("box", ["local"], indirect=True)
@pytest.mark.parametrize(("old", "new", "said"), MISTAKES)
def test_a_mistake_is_named_for_debug(run, old, new, said):
    result = run(LINEAR.replace(old, new))
    assert result.status == "error" and said in result.log, result.log


def test_a_plain_script_is_told_its_time_and_purpose(run):
    script = (
        "import os; print([os.environ['OPENMLE_' + name] for name in ('SECONDS', 'TIME_LIMIT', 'PURPOSE')])"
    )
    assert run(script, purpose="refit").log.startswith("['7', '60', 'refit']")


@pytest.mark.parametrize("box", ["local"], indirect=True)
def test_alone_or_without_pyarrow_a_program_computes_what_was_scored(
    run, box, dataset, tmp_path, monkeypatch
):
    program = LINEAR.replace(
        "@ model.weights", "@ model.weights + (rows['word'] == '007') + rows['word'].isna()"
    )
    # Any sparse matrix is passed on in a form that can be indexed.
    program += "def prepare_s(rows):\n    import scipy.sparse\n    return scipy.sparse.coo_matrix(rows[['a']].to_numpy())\n"
    program = program.replace('print("fitting", len(rows), seconds)', "features['s'][0]")
    scored = run(program).predictions
    (tmp_path / "input").mkdir()
    staging.stage(dataset, FIRST, tmp_path / "input")
    (tmp_path / "best.py").write_text(standalone(program, dataset.task, staging.text_columns(dataset), 7))
    subprocess.run([sys.executable, "best.py"], cwd=tmp_path, check=True)
    assert np.allclose(dataset.read(FIRST, (tmp_path / "submission.csv").read_bytes()), scored, rtol=1e-12)
    monkeypatch.delitem(box.sandbox.environment.libraries, "pyarrow")
    assert np.allclose(
        Evaluator(box.sandbox).run(program, dataset, FIRST, LIMITS).predictions, scored, rtol=1e-12
    )


@pytest.mark.parametrize("box", ["local"], indirect=True)
def test_only_a_staged_program_may_give_probabilities_for_labels(box, tmp_path):
    pd.DataFrame({"x": np.sin(range(600)), "y": [*"ab"] * 300}).to_csv(tmp_path / "t.csv", index=False)
    labelled = load(Source(task=str(tmp_path / "t.csv"), target="y", metric="accuracy"))
    staged = "def fit(rows, features, seconds): ...\n"
    staged += "def predict(model, rows, features): return [[0.25, 0.75]] * len(rows)"
    script = "import pandas as pd\nids = pd.read_csv('input/sample_submission.csv', index_col=0)[[]]\n"
    script += "ids.assign(**{'P(a)': 0.25, 'P(b)': 0.75}).to_csv('submission.csv')"
    given, refused = (Evaluator(box.sandbox).run(code, labelled, FIRST, LIMITS) for code in (staged, script))
    assert set(given.predictions) == {0.75}
    assert refused.status == "invalid_submission" and "must write labels" in refused.log


DARKEN = """
import os
import numpy as np
from PIL import Image

def read(path):
    return np.asarray(Image.open(f"input/{path}")) / 255

def files():
    return sum(name.endswith(".png") for _, _, names in os.walk("input/") for name in names)

def prepare_pixels(rows):
    print("prepare finds", files())
    return [read(path) for path in rows["image"]]

def fit(rows, features, seconds):
    print("fit finds", files())
    return np.mean([(read(path) - pixels).mean() for path, pixels in zip(rows["out"], features["pixels"])])

def predict(model, rows, features):
    print("predict finds", files())
    return [pixels + model for pixels in features["pixels"]]
"""


@pytest.mark.parametrize("box", ["local"], indirect=True)
def test_arrays_are_predicted_and_only_fit_finds_the_targets_files(box, tmp_path):
    dataset, split = load_pictures(pictures(tmp_path / "task")), Split(np.arange(20), np.arange(20, 34))
    result = Evaluator(box.sandbox).run(DARKEN, dataset, split, LIMITS)
    assert dataset.score(np.arange(20, 30), result.predictions[:10]) < 1e-6
    assert set(result.log.splitlines()) == {
        "prepare finds 20",
        "fit finds 40",
        "prepare finds 14",
        "predict finds 14",
    }
    lazy = DARKEN.replace('[read(path) for path in rows["image"]]', "list(rows['image'])")
    lazy = lazy.replace('features["pixels"]', 'map(read, features["pixels"])')
    assert Evaluator(box.sandbox).run(lazy, dataset, split, LIMITS).status == "ok"  # Features may be paths.
    turned = Evaluator(box.sandbox).run(
        DARKEN.replace("[pixels + model", "[pixels.T"), dataset, split, LIMITS
    )
    assert (turned.status, "but must have (7, 8)" in turned.log) == ("invalid_submission", True)

    (tmp_path / "input").mkdir()
    staging.stage(dataset, split, tmp_path / "input")
    (tmp_path / "best.py").write_text(standalone(DARKEN, dataset.task, staging.text_columns(dataset), 7))
    subprocess.run([sys.executable, "best.py"], cwd=tmp_path, check=True)
    assert dataset.grade(dataset.read(split, (tmp_path / "submission.csv").read_bytes())[10:]).score < 1e-6
