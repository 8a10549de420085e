"""Small tasks for the tests, and ways to look at them as a program does."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from openmle_gym.evaluation import staging
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.source import Source


def frame(rows=120, seed=0, **columns):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows).round(4)
    base = {"x": x, "colour": random.choice(["red", "green", "blue"], rows)}
    return pd.DataFrame(base | {"y": np.where(x + random.normal(size=rows) > 0, "yes", "no")} | columns)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_table(folder, train, target="y", **options):
    """`test`, `sample` and `answers` are given as frames or text."""
    for role in ("test", "sample", "answers"):
        if role in options:
            options[role] = save(folder / f"{role}.csv", options[role])
    return load(Source(task=str(save(folder / "train.csv", train)), target=target, **options))


def text_frame(data):
    return pd.read_csv(io.BytesIO(data), dtype=str, keep_default_na=False)


def everything(dataset):
    return Split(np.arange(dataset.task.rows), dataset.test)


def staged(dataset, split=None):
    """The bytes of each file that a program is given."""
    with tempfile.TemporaryDirectory() as name:
        staging.stage(dataset, split or everything(dataset), Path(name))
        return {
            str(path.relative_to(name)): path.read_bytes() for path in Path(name).rglob("*") if path.is_file()
        }
