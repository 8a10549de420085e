"""Seconds for each command, the Python API and the Gymnasium environment, on generated tables.

    python -m scripts.benchmarks.commands [CASE...] [--train]

`--train` times the trainers too, which need the `rl` extra and download a small model.
"""

import argparse
import tempfile
import time
from pathlib import Path

import gymnasium
import pandas as pd

import openmle as api
from scripts.benchmarks.task_data import write
from scripts.benchmarks.training import BASE
from tests.command import openmle, show

PROGRAM = """\
import pandas as pd
test = pd.read_csv("input/test.csv", usecols=["id", "c1"])
test[["id"]].assign(label=test.c1.rank(pct=True)).to_csv("submission.csv", index=False)
"""


def measure(case: str, folder: Path, train: bool) -> dict[str, float]:
    task, run, program, seconds = write(case, folder), folder / "run", folder / "program.py", {}
    program.write_text(PROGRAM)

    def timed(name, work, *arguments, **options):
        began = time.monotonic()
        result = work(*arguments, **options)
        seconds[name] = time.monotonic() - began
        return result

    timed("--help", openmle, "--help")
    timed("doctor", openmle, "doctor")
    timed("task check", openmle, "task", "check", *task)
    timed("task new", openmle, "task", "new", *task, "--out", folder / "task")
    timed("eval", openmle, "eval", *task, "--program", program, "--folds", 1)
    with_one = ["--start-from", program, "--evals", 1, "--folds", 1]
    timed("search, that program alone", openmle, "search", *task, *with_one, "--out", folder / "alone")
    timed("resume, with nothing to run", openmle, "resume", folder / "alone", "--evals", 1, "--budget", "1h")
    arms = ["ablate", "ensemble", folder / "task", "--seeds", 2, *with_one, "--out", folder / "ablated"]
    timed("ablate, 4 such searches", openmle, *arms)
    tasks = ["--evolve", folder / "task", "--holdout", "wells", "--rounds", 1]
    timed("tune, one round of them", openmle, "tune", *tasks, *with_one, "--out", folder / "tuned")
    timed("search --budget 20s", openmle, "search", *task, "--budget", "20s", "--out", run)
    seconds["its first working program"] = min(
        n["finished"] for n in show(run)["nodes"] if n["status"] == "ok"
    )
    for name in ("show", "report", "revisions"):
        timed(name, openmle, name, run)
    timed("predict", openmle, "predict", run, folder / "test.csv", "--out", folder / "predicted.csv")
    timed("export", openmle, "export", run, folder / "exported")
    timed("priors", openmle, "priors", run, "--out", folder / "priors.json")
    timed("traces", openmle, "traces", run, "--no-inject", "--out", folder / "traces.jsonl")

    frame, options = pd.read_csv(task[0]), {"target": "label", "id": "id", "folds": 1, "say": str}
    timed("openmle.evaluate, a data frame", api.evaluate, frame, program, **options)
    timed(
        "openmle.search, a data frame",
        api.search,
        frame,
        start_from=program,
        evals=1,
        out=folder / "api",
        **options,
    )
    with timed(
        "gymnasium.make", gymnasium.make, "openmle_gym.env:OpenMLE-v0", task=str(folder / "task"), folds=1
    ) as env:
        timed("env.reset", env.reset, seed=0)
        timed("env.step, the first", env.step, PROGRAM)
        timed("env.step", env.step, f"{PROGRAM}again = True")
    if train:
        taught, sft, grpo = folder / "taught", folder / "sft", folder / "grpo"
        limits = ["--evals", 2, "--folds", 1, "--timeout", "10s"]
        openmle("search", *task, "--model", "primer", *limits, "--out", taught)
        steps = ["--steps", 2, "--batch", 1, "--probe", 0]
        timed("train sft", openmle, "train", "sft", taught, "--model", BASE, *steps, "--out", sft)
        steps = ["--steps", 1, "--group", 2]
        timed("train grpo", openmle, "train", "grpo", taught, "--model", sft, *steps, "--out", grpo)
        moves = ["--drafts", 2, "--moves", 0]
        timed("train eval", openmle, "train", "eval", taught, "--model", f"local:{BASE}", *moves)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["small", "medium"])
    parser.add_argument("--train", action="store_true")
    options, found = parser.parse_args(), {}
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            found[case] = measure(case, Path(scratch), options.train)
    print(pd.DataFrame(found).round(2))
