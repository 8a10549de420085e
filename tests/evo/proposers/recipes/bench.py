"""Made-up tasks, and a way to run a recipe on them in this process."""

import contextlib
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import ModuleType

import lightgbm  # noqa: F401 (a limit on threads reaches only the libraries that are loaded)
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete
from openmle_evo.proposers.recipes.script import render
from openmle_evo.records.context import Brief
from openmle_gym.evaluation import staging
from openmle_gym.loading.load import load
from openmle_gym.predictions.labels import label_classes
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.source import Source
from openmle_gym.staged import source, stages

LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "pillow", "av")
FAMILIES = ("lightgbm", "forest", "linear", "network", "kernel", "neighbours")
"""Those that suit any table, with these libraries."""
TORCH = (*LIBRARIES, "torch", "timm", "transformers")
WEIGHTS = ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2")
AWKWARD = 'a "b" \\ {{ c }}\n% d\'); raise SystemExit #é'


def brief(task, libraries=LIBRARIES, weights=(), seconds=10):
    environment = Environment(python="3", libraries=dict.fromkeys(libraries, "1"), cores=1, weights=weights)
    limits = Limits(seconds=seconds, memory=4 << 30)
    return Brief(task=task, preview="", environment=environment, limits=limits, folds=5)


def table(rows=300, seed=0):
    """Columns of every type, and the signal that they hold."""
    random = np.random.default_rng(seed)
    signal = random.normal(size=rows)
    frame = pd.DataFrame(
        {
            AWKWARD: signal + random.normal(0, 0.2, rows),
            "amount": random.lognormal(size=rows) * random.integers(2, size=rows),
            "small": random.integers(4, size=rows),
            "gappy": np.where(random.random(rows) < 0.3, np.nan, random.normal(size=rows)),
            "colour": random.choice(["None", "NA", "007", ""], rows),
            "code": [f"{'AB'[i % 2]}/{random.integers(900)}/{'PS'[i % 3 > 0]}" for i in range(rows)],
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "closed": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(9000, size=rows), "h"),
            "remark": [f"it was {'good' if s > 0 else 'bad'} on day {i}" for i, s in enumerate(signal)],
            "empty": np.nan,
            "same": 1,
        }
    )
    return frame, signal


def dataset(folder, frame, target="y", **options):
    frame.to_csv(folder / "train.csv", index=False)
    return load(Source(task=str(folder / "train.csv"), target=target, **options))


@contextlib.contextmanager
def imported(code, folder="."):
    """The program as a module, as its stages find it."""
    module = ModuleType(stages.MODULE)
    with (
        contextlib.chdir(folder),
        warnings.catch_warnings(action="ignore"),
        threadpool_limits(1),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setitem(sys.modules, stages.MODULE, module)
        exec(compile(code, "program.py", "exec"), vars(module))
        yield module


def execute(code, folder, train, test, seconds=2):
    """Call the stages, with the model pickled in between."""
    with imported(code, folder) as module:

        def prepared(rows):
            return {name: getattr(module, f"prepare_{name}")(rows) for name in source.parse(code).prepare}

        model = pickle.loads(pickle.dumps(module.fit(train, prepared(train), seconds)))
        return module.predict(model, test, prepared(test))


def stepped(code, steps):
    """Give a program that reads the clock once a step a clock by which 2 seconds hold so many steps."""
    clock = f"import itertools, types; time = types.SimpleNamespace(monotonic=itertools.count(0, 2 / {steps}).__next__)"
    assert "\nimport time\n" in code
    return code.replace("\nimport time\n", f"\n{clock}\n")


def frame_of(data, rows, labelled):
    """The rows as a stage gets them."""
    with tempfile.TemporaryDirectory() as name:
        staging.stage_rows(data, rows, Path(name), labelled=labelled, arrow=True)
        return stages.read_rows(Path(name) / stages.FOLDER, ())


def program(task, wanted, **environment):
    profile = DataProfile.of(brief(task, **environment))
    return render(profile, complete(profile, wanted))


def predict(data, code, split, seconds=2):
    """Fails unless the program runs and its submission is valid."""
    task = data.task
    with tempfile.TemporaryDirectory() as name:
        if data.files:
            Path(name, "input").mkdir()
            staging.stage(data, split, Path(name, "input"))
        train, test = frame_of(data, split.train, True), frame_of(data, split.query, False)
        values = execute(code, name, train, test, seconds)
    classes = label_classes(task)
    values = stages.predictions(values, len(test), task.outputs, task.array is not None, classes)
    return data.read(split, stages.submission(test[task.id], values, [task.id, *task.outputs], classes))


def lint(folder):
    """What ruff, with the project's settings, finds in the programs there."""
    settings = Path(__file__).parents[4] / "pyproject.toml"
    options = ["--no-cache", "--quiet", "--config", settings, "--output-format", "concise"]
    checked = subprocess.run([sys.executable, "-m", "ruff", "check", *options, folder], capture_output=True)
    return (checked.stdout + checked.stderr).decode()


def holdout(data):
    rows = np.arange(data.task.rows)
    return Split(rows[rows % 4 > 0], rows[::4])


def skill(data, wanted, split=None):
    split = split or holdout(data)
    return data.skill(split.query, data.score(split.query, predict(data, program(data.task, wanted), split)))
