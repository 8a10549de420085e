"""Make an archive of what users store, with a released OpenMLE. Never remake one with later code.

    cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH/TO/make.py /tmp/project PATH/TO/version1.tar.xz

The table is one that later rules read differently: F1 of a class that sorts first, lists in cells, times
with offsets, one huge number, ids with a shared part and a row of totals.
"""

import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.command import openmle
from tests.rl.tiny import make_model
from tests.scripted import Scripted, program

THRESHOLD = """\
import pandas as pd
test = pd.read_csv("input/test.csv")
test["y"] = (test.a > {}).map({{True: "fraud", False: "ok"}})
test[["id", "y"]].to_csv("submission.csv", index=False)
"""
SMALL = ["--workers", 1, "--folds", 2, "--sandbox", "local"]


def reply(request):
    return program(THRESHOLD.format(0.7 + request.number / 20))


def write_tables():
    rng, rows = np.random.default_rng(0), 260
    frame = pd.DataFrame({"id": [f"{row // 2:04}_{row % 2 + 1:02}" for row in range(rows)]})
    frame["a"] = rng.normal(size=rows).round(3)
    frame["wild"] = rng.normal(size=rows).round(3).astype(str)
    frame.loc[3, "wild"] = "1234567890123456789012345"
    frame["pair"] = [str(pair) for pair in rng.normal(size=(rows, 2)).round(2).tolist()]
    frame["seen"] = [f"2024-03-{rng.integers(10, 29)}T10:00:00+0{rng.integers(3)}:00" for _ in range(rows)]
    frame["y"] = np.where(frame.a + rng.normal(size=rows) / 3 > 0.8, "fraud", "ok")
    frame[:240].to_csv("train.csv", index=False)
    frame[240:].drop(columns="y").to_csv("test.csv", index=False)
    shops = pd.DataFrame({"shop": [f"shop {n % 7}" for n in range(100)], "area": rng.integers(20, 90, 100)})
    shops["y"] = (3 * shops.area + rng.normal(0, 9, 100)).round(2)
    shops.loc[100] = ["Total", shops.area.sum(), shops.y.sum().round(2)]
    shops.to_csv("shops.csv", index=False)


def make():
    write_tables()
    task = ["train.csv", "--test", "test.csv", "--target", "y", "--id", "id", "--metric", "f1"]
    with Scripted(reply) as server:
        proposers = ["--model", "scripted", "--model", "recipes", "--evals", 8]
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        openmle("search", *task, *proposers, *SMALL, "--out", "run", env=env)
    openmle("predict", "run", "test.csv", "--out", "predicted.csv")
    openmle("task", "new", *task, "--out", "task")
    openmle("search", "shops.csv", "--target", "y", "--seeds", 2, "--evals", 2, *SMALL, "--out", "batch")
    openmle("ablate", "ensemble", "shops.csv", "--target", "y", "--seeds", 2, "--evals", 2, *SMALL, "--out", "ablation")  # fmt: skip
    rounds = ["--rounds", 1, "--repeats", 2, "--evals", 2]
    openmle("tune", "--evolve", "diabetes", "--holdout", "glass", *rounds, *SMALL, "--out", "tuning")
    openmle("priors", "run", "batch/shops.seed0", "--out", "priors.json")
    openmle("traces", "run", "--prompts", "compact", "--no-inject", "--out", "traces.jsonl")
    base = make_model(Path("base"), context=16384)
    openmle("train", "sft", "traces.jsonl", "--model", base, "--steps", 1, "--probe", 0, "--out", "sft")
    Path("model").mkdir()
    shutil.move("sft/openmle.json", "model")
    for name in ("base", "sft"):
        shutil.rmtree(name)
    for page in Path().rglob("report.html"):
        page.unlink()


if __name__ == "__main__":
    project, archive = (Path(name).absolute() for name in sys.argv[1:])
    os.environ["PYTHONPATH"] = str(Path.cwd())
    project.mkdir()
    os.chdir(project)
    make()
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(project, project.name)
