"""`predict` and exports from fitted models, on runs whose data is gone."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle import InputError, Run
from openmle_evo.journal import Journal
from openmle_gym.inference import input_schema
from openmle_gym.predictions import cells
from tests.command import openmle, predicting, table
from tests.gym.pictures import TEST, clean, pictures

PART = """\
from dataclasses import dataclass
import numpy as np

@dataclass
class Line:
    slope: float

def prepare_x(rows):
    return rows[["{0}"]].to_numpy()

def fit(rows, features, seconds):
    return Line(2 * np.polyfit(features["x"][:, 0], rows["y"], 1)[0])

def predict(model, rows, features):
    assert len(rows) < 8 or rows["a"].max() < 99, "too many rows"
    return model.slope * features["x"][:, 0]
"""
"""Of two that use one column each, the blend is far better than either."""
BRIGHTNESS = """\
import functools
import numpy as np
from PIL import Image

OFFSET = float(open("input/offset.txt").read())

@functools.cache
def read(path):
    return np.asarray(Image.open(f"input/{path}"), float)

def prepare_pixels(rows):
    return [read(path) for path in rows["image"]]

def fit(rows, features, seconds):
    return 255

def predict(model, rows, features):
    return [(pixels - OFFSET) / model for pixels in features["pixels"]]
"""
PAYMENTS = """\
import pandas as pd

PAID = pd.read_csv("input/payments.csv").groupby("id").amount.sum()

def fit(rows, features, seconds):
    return None

def predict(model, rows, features):
    return rows["id"].map(PAID).fillna(0) + rows["a"]
"""


def search(home, task, *programs):
    flags = ["--evals", len(programs), "--folds", 2, "--workers", 1, "--sandbox", "local"]
    for number, code in enumerate(programs):
        (home / f"{number}.py").write_text(code)
        flags += ["--start-from", home / f"{number}.py"]
    openmle("search", *task, *flags, "--out", home / "run")
    with Journal.read(home / "run") as journal:
        assert len(journal.result.members) == len(programs)
    return home / "run"


def load(folder):
    spec = importlib.util.spec_from_file_location("predict", folder / "predict.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.load()


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A run that was moved, its export, and its test rows. Its training table is where nothing looks."""
    first, home = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("home")
    search(first, table(first), PART.format("a"), PART.format("b")).rename(home / "run")
    (first / "test.csv").rename(home / "new.csv")
    (home / "attic").mkdir()
    (first / "train.csv").rename(home / "attic" / "train.csv")
    shutil.rmtree(first)
    assert "training data" not in openmle("export", home / "run", home / "model").out
    return home


@pytest.fixture
def submission(home):
    return pd.read_csv(home / "run" / "submission.csv")


def test_the_commands_repeat_the_submission_without_the_data(home, submission, tmp_path):
    assert (
        "Refitting" not in openmle("predict", home / "run", home / "new.csv", "--out", tmp_path / "1.csv").err
    )
    command = [sys.executable, home / "model" / "predict.py", home / "new.csv", "--out", tmp_path / "2.csv"]
    subprocess.run(command, check=True)
    same(pd.read_csv(tmp_path / "1.csv"), submission)
    same(pd.read_csv(tmp_path / "2.csv"), submission)
    assert not [*(home / "model").rglob("*.csv"), *(home / "model").rglob("*.npz")]


def test_a_loaded_export_answers_one_row_or_many(home, submission):
    model, new = load(home / "model"), pd.read_csv(home / "new.csv")
    same(model.predict(new[::-1]), submission[::-1])
    same(model.predict(new[3:4]), submission[3:4])
    assert model.predict({"a": new.a[3], "B": new.b[3]}).y.item() == pytest.approx(submission.y[3])
    with pytest.raises(Exception, match="the data frame lacks 'b'"):
        model.predict(new[["a"]])


def test_programs_get_a_chunk_at_a_time(home, tmp_path, monkeypatch):
    new = pd.read_csv(home / "new.csv").assign(a=np.arange(100, 120))
    new.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(Exception, match=r"Node \d failed.*too many rows"):
        load(home / "model").predict(new)
    monkeypatch.setattr(input_schema, "CHUNK_ROWS", 7)
    found = Run(home / "run").predict(tmp_path / "new.csv")
    assert found.id.tolist() == new.id.tolist()
    assert found.y.tolist() == pytest.approx((2 * new.a + new.b).tolist(), rel=0.1)


def test_the_best_member_alone_loads_beside_the_whole_ensemble(home, submission, tmp_path):
    run, new = Run(home / "run"), pd.read_csv(home / "new.csv")
    whole, best = load(home / "model"), load(run.export(tmp_path / "best", best_only=True))
    assert [path.name for path in (tmp_path / "best" / "members").iterdir()] == [
        f"node_{run.summary()['best']}.py"
    ]
    assert np.ptp(best.predict(new).y / new.a) < 1e-9 or np.ptp(best.predict(new).y / new.b) < 1e-9
    same(whole.predict(new), submission)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-20])])
def test_a_member_whose_model_is_lost_is_refitted_which_alone_needs_the_data(
    home, submission, tmp_path, damage
):
    run = Run(shutil.copytree(home / "run", tmp_path / "run"))
    for path in (run.folder / "models" / "1").iterdir():
        damage(path)
    said, new = [], pd.read_csv(home / "new.csv")
    with pytest.raises(InputError, match="--data"):
        run.export(tmp_path / "model")
    found = run.predict(new, data=home / "attic", say=said.append)
    assert any("Refitting 1 program" in line for line in said)
    pd.testing.assert_frame_equal(found, submission)


def test_plain_scripts_and_fitted_models_blend(tmp_path):
    script = predicting("2 * test.b")
    run = Run(search(tmp_path, table(tmp_path), PART.format("a"), script))
    expected = pd.read_csv(run.folder / "submission.csv")
    same(run.predict(tmp_path / "test.csv"), expected)
    same(load(run.export(tmp_path / "model")).predict(tmp_path / "test.csv"), expected)
    assert len([*(tmp_path / "model" / "models").iterdir()]) == 1


def test_an_export_finds_its_side_files_and_the_rows_pictures_from_any_folder(tmp_path, monkeypatch):
    task = pictures(tmp_path / "task")
    (task / "offset.txt").write_text("50")
    files = 'files = {image = {train = "{image}"}, out = {train = "{out}"}}'
    (task / "task.toml").write_text(f'target = "out"\ntest = "test.csv"\nextras = ["offset.txt"]\n{files}')
    run = Run(search(tmp_path, [task], BRIGHTNESS))
    (tmp_path / "elsewhere").mkdir()
    for name in ("inputs", "test.csv"):
        (task / name).rename(tmp_path / "elsewhere" / name)
    shutil.rmtree(task)
    monkeypatch.chdir(tmp_path / "elsewhere")
    openmle("predict", run.folder, "test.csv", "--out", "out.csv")
    same(pd.read_csv("out.csv"), pd.read_csv(run.folder / "submission.csv"))
    model = load(run.export(tmp_path / "model"))
    for number, cell in zip(TEST, pd.read_csv("out.csv").out, strict=True):
        found = model.predict(pd.DataFrame({"image": [f"inputs/{number}.png"]})).out.item()
        assert np.allclose(found, clean(number) / 255) and np.array_equal(found, cells.from_text(cell))
    assert Path.cwd() == tmp_path / "elsewhere"
    with pytest.raises(Exception, match=r"there is no file 'lost\.png'"):
        model.predict({"image": "lost.png"})


def test_side_tables_join_on_the_new_rows_ids_and_take_fresh_rows(tmp_path):
    (task := tmp_path / "task").mkdir()
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": [f"c{n}" for n in range(120)], "a": rng.normal(size=120).round(2)})
    paid = pd.DataFrame({"id": rows.id.repeat(2), "amount": rng.normal(size=240).round(2)})
    rows["y"] = rows.a + rows.id.map(paid.groupby("id").amount.sum()) + rng.normal(size=120)
    rows[:100].to_csv(task / "train.csv", index=False)
    (new := rows[100:].drop(columns="y").reset_index(drop=True)).to_csv(task / "test.csv", index=False)
    paid.to_csv(task / "payments.csv", index=False)
    run = Run(search(tmp_path, [task, "--target", "y"], PAYMENTS))
    shutil.rmtree(task)
    model, expected = load(run.export(tmp_path / "model")), pd.read_csv(run.folder / "submission.csv")
    (later := tmp_path / "later").mkdir()
    (later / "new.csv").write_text("id,a\nstranger,1\n")
    (later / "payments.csv").write_text("id,amount\nstranger,41\n")
    assert run.predict(later / "new.csv").y.item() == model.predict(later / "new.csv").y.item() == 42
    same(model.predict(new), expected)
    with pytest.raises(Exception, match="has nothing on these ids"):
        model.predict(new.assign(id=new.id + "x"))
