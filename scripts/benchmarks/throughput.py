"""Candidates a second, start-up included, beside AIDE and OpenEvolve.

    python -m scripts.benchmarks.throughput FOLDER [ENTRY...]

A scripted model answers at once with a short scikit-learn program, for one split of a table of 1,400 by 57.
`forks` is no harness at all: it only runs those programs, each in a fork of a warm process, on every core.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification

from scripts.benchmarks import peers
from tests.command import model, openmle, show
from tests.scripted import Raw, Scripted, program

ENTRIES = {
    "openmle": 500,
    "openmle-staged": 500,
    "forks": 500,
    "openevolve-inside": 500,
    "openevolve-subprocess": 60,
    "aide": 40,
}
"""How many candidates each gets. The slow ones get fewer."""
PROGRAM = """\
import pandas as pd
from sklearn.linear_model import LogisticRegression
train, test = pd.read_csv("input/train.csv"), pd.read_csv("input/test.csv")
features = [name for name in test if name != "id"]
fitted = LogisticRegression(C={}).fit(train[features], train["y"])
test[["id"]].assign(y=fitted.predict_proba(test[features])[:, 1]).to_csv("submission.csv", index=False)
"""
STAGED = """\
from sklearn.linear_model import LogisticRegression
def fit(rows, features, seconds):
    return LogisticRegression(C={}).fit(rows.drop(columns=["id", "y"]), rows["y"])
def predict(model, rows, features):
    return model.predict_proba(rows.drop(columns="id"))[:, 1]
"""
FORKS = """\
import gc, os, sys
import pandas, sklearn.linear_model
program, worked = open("first.py").read(), 0
exec(program)
gc.freeze()
for _ in range(int(sys.argv[1])):
    if not os.fork():
        exec(program)
        os._exit(0)
    worked += os.wait()[1] == 0
print(worked)
"""


def reply(code, request):
    if "submit_review" not in str(request.body.get("tools")):
        return program(code.format(0.01 + request.number / 500))
    review = {"is_bug": False, "summary": "It ran.", "metric": 0.9, "lower_is_better": False}
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "submit_review", "arguments": json.dumps(review)},
    }
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    return Raw(200, {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}], "usage": usage})


def write(folder: Path) -> None:
    """The whole table for us to split, and a split of the same sizes for the peers."""
    features, target = make_classification(1400, 57, random_state=0)
    table = pd.DataFrame(features.round(3)).add_prefix("x").assign(y=target).rename_axis("id")
    table.to_csv(folder / "table.csv")
    (folder / "input").mkdir()
    table[:1008].to_csv(folder / "input/train.csv")
    table[1008:].drop(columns="y").to_csv(folder / "input/test.csv")
    table[1008:][["y"]].to_csv(folder / "answers.csv")
    (folder / "first.py").write_text(PROGRAM.format(1))


def measure(environments: Path, entry: str, folder: Path) -> None:
    write(folder)
    peer, _, mode = entry.partition("-")
    with Scripted(partial(reply, STAGED if mode == "staged" else PROGRAM)) as server:
        began = time.monotonic()
        if peer == "openmle":
            task = [folder / "table.csv", "--target", "y", "--id", "id", "--metric", "auc", "--folds", 1]
            openmle("search", *task, *model(server), "--evals", ENTRIES[entry], "--out", folder / "run")
            seconds = time.monotonic() - began
            worked = sum(node["status"] == "ok" for node in show(folder / "run")["nodes"])
        elif peer == "forks":
            command = [sys.executable, "-c", FORKS, str(ENTRIES[entry] // os.cpu_count())]
            options = {"cwd": folder, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "stdout": subprocess.PIPE}
            forkers = [subprocess.Popen(command, **options) for _ in range(os.cpu_count())]
            worked = sum(int(forker.communicate()[0]) for forker in forkers)
            seconds = time.monotonic() - began
        else:
            variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none", "OMP_NUM_THREADS": "1"}
            command = [*peers.command(environments, peer), str(ENTRIES[entry]), mode]
            printed = subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)
            seconds, worked = time.monotonic() - began, int(printed.split()[-1])
    print(f"{entry}: {worked} candidates worked in {seconds:.1f} s, which is {worked / seconds:.2f} a second")


if __name__ == "__main__":
    environments, entries = Path(sys.argv[1]).absolute(), sys.argv[2:] or ENTRIES
    if "--offline" in entries:
        with tempfile.TemporaryDirectory() as scratch:
            measure(environments, entries[0], Path(scratch))
    else:
        for entry in entries:
            if (peer := entry.partition("-")[0]) in peers.PACKAGES:
                peers.command(environments, peer)
            # The scripted server must be inside the peer's network, so this script goes there with it.
            itself = [sys.executable, "-m", __spec__.name, environments, entry, "--offline"]
            subprocess.run([*peers.OFFLINE, *itself], check=True)
