"""Made-up tasks, and a way to run a recipe on them in this process."""

import contextlib
import tempfile
import warnings
from pathlib import Path

import lightgbm  # noqa: F401 (a limit on threads reaches only the libraries that are loaded)
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete
from openmle_evo.proposers.recipes.script import render
from openmle_evo.records.context import Brief
from openmle_gym.evaluation import staging
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.source import Source

LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "pillow", "av")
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


def execute(code, folder):
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        exec(compile(code, "main.py", "exec"), {})
    return (folder / "submission.csv").read_bytes()


def program(task, wanted, **environment):
    profile = DataProfile.of(brief(task, **environment))
    return render(profile, complete(profile, wanted))


def predict(data, code, split):
    """Fails unless the program runs and its submission is valid."""
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "input").mkdir()
        staging.stage(data, split, Path(name) / "input")
        return data.read(split, execute(code, Path(name)))


def holdout(data):
    rows = np.arange(data.task.rows)
    return Split(rows[rows % 4 > 0], rows[::4])


def skill(data, wanted, split=None):
    split = split or holdout(data)
    return data.skill(split.query, data.score(split.query, predict(data, program(data.task, wanted), split)))
