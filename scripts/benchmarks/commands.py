"""Seconds for each command, the Python API and the Gymnasium environment, on generated tables.

python -m scripts.benchmarks.commands [CASE...]
"""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import pandas as pd

import openmle as api
from scripts.benchmarks.task_data import write
from tests.command import openmle, show

PROGRAM = """\
import pandas as pd
test = pd.read_csv("input/test.csv", usecols=["id", "c1"])
test[["id"]].assign(label=test.c1.rank(pct=True)).to_csv("submission.csv", index=False)
"""


def measure(case: str, folder: Path) -> dict[str, float]:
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
    return seconds


if __name__ == "__main__":
    found = {}
    for case in sys.argv[1:] or ("small", "medium"):
        with tempfile.TemporaryDirectory() as scratch:
            found[case] = measure(case, Path(scratch))
    print(pd.DataFrame(found).round(2))
