"""Conformance: one call of the `python` tool, in every backend."""

import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.loading.load import load
from openmle_gym.sandbox.base import Limits
from openmle_gym.staged import cache
from openmle_gym.system import paths
from openmle_gym.tool.turn import Turn
from tests.evo.inprocess import line
from tests.gym.sandbox.boxes import stopped_after
from tests.gym.sandbox.test_staged import FIRST, LINEAR

LIMITS = Limits(seconds=60, memory=2 << 30)


@pytest.fixture
def dataset(tmp_path):
    return load(line(tmp_path, 600))


@pytest.fixture
def call(box, dataset, tmp_path, monkeypatch):
    """Runs code with a feature cache of the test's own."""
    folder = paths.cache(f"features-{tmp_path.name}")
    monkeypatch.setattr(cache, "_root", lambda: folder)
    evaluator = Evaluator(box.sandbox)

    def call(code, files=b"", parents=(), **limits):
        turn = Turn(code, files, parents)
        return evaluator.turn(turn, dataset, FIRST.train, LIMITS.model_copy(update=limits))

    yield call
    shutil.rmtree(folder)


def test_files_last_even_if_the_code_fails_but_only_for_those_who_are_given_them(call):
    first = call("import os\nos.mkdir('a')\nfile = open('a/note', 'w')\nfile.write('kept')\n1 / 0")
    assert "line 5" in first.log and "1 / 0" in first.log and "program.py" not in first.log
    second = call("open('a/note').read()", first.files)
    assert (second.log, second.files) == ("'kept'\n", first.files)
    assert call("import os\nos.listdir()").log == "['input']\n"


def test_a_hang_is_shown_where_it_was_and_keeps_the_files(call, monkeypatch):
    monkeypatch.setattr("openmle_gym.tool.turn.GRACE_SECONDS", 60)
    code = "open('note', 'w').write('kept')\nwhile True: pass"
    hung, limit = stopped_after("while True", lambda seconds: call(code, seconds=seconds))
    assert f"time limit of {limit:g} s" in hung.log
    ended = call("import os\nos.remove('note')\nos._exit(0)", hung.files)
    assert "are lost" in ended.log and "submission" not in ended.log
    assert ended.files == hung.files != b""


def test_the_folder_is_bounded(call):
    output = call("open('small', 'w').write('a')\nopen('large', 'w').truncate(65 << 20)")
    assert "such as large are not kept" in output.log
    assert call("import os\nsorted(os.listdir())", output.files).log == "['input', 'small']\n"


def test_new_pictures_come_back_shrunk(call):
    output = call(
        "from PIL import Image\nfor n in 'abc': Image.new('RGB', (2000, 1000), 'red').save(n + '.png')"
    )
    assert [Image.open(io.BytesIO(base64.b64decode(one))).size for one in output.pictures] == [(768, 384)] * 2
    assert call("pass", output.files).pictures == ()


@pytest.mark.parametrize(
    "listed", ["not JSON", '{"a": 1}', '[1, "bm8gcGljdHVyZQ=="]', '["bm8gcGljdHVyZQ=="]']
)
def test_a_result_that_the_code_wrote_itself_gives_no_picture(call, listed):
    assert (
        call(f"import os\nprint({listed!r}, file=open('../submission.csv', 'w'))\nos._exit(0)").pictures == ()
    )


def test_the_parents_features_come_from_the_cache_or_else_are_computed(call, box, dataset):
    code = (
        "import parent, parent2, pandas as pd\nrows, features = load_training(2)\n"
        "assert (features['x'] == rows[['a', 'b']].to_numpy() ** parent2.POWER).all()\n"
        "assert list(rows.id) == list(pd.read_csv('input/train.csv').id)\n"
        "print(len(rows), parent.POWER, load_training()[1])"
    )
    parents = "POWER = 7", LINEAR.replace("POWER = 1", "POWER = 2")
    assert call(code, parents=parents).log == "preparing\n400 7 {}\n"
    Evaluator(box.sandbox).prepare(parents[1], "x", dataset, np.arange(600), LIMITS)
    assert call(code, parents=parents).log == "400 7 {}\n"
