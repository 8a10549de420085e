"""Test scores, ranks and medals on tasks of images, text, sound and forecasts, with no language model.

    python -m scripts.benchmarks.real TASKS FOLDER [--budget 10m] [--only TASK...] [FLAG...]

Each folder in TASKS has prepared/public and prepared/private. Those that are not MLE-bench competitions are
listed below. Other flags go to each search. Runs are kept in FOLDER, so the command carries on after a kill.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

import openmle

PLAIN = {
    "cifar": ["--metric", "accuracy"],
    "spoken-digits": ["--metric", "accuracy"],
    "irony": ["--metric", "f1_macro"],
    "m4-weekly": ["--metric", "smape", "--series", "series", "--time", "time"],
}
"""Tasks with train.csv and test.csv, whose columns `id` and `label` are the id and the target."""


def arguments(task: Path) -> list[str | Path]:
    if task.name not in PLAIN:
        return [task]
    public, answers = task / "prepared/public", task / "prepared/private/test.csv"
    files = [public / "train.csv", "--test", public / "test.csv", "--answers", answers]
    return [*files, "--target", "label", "--id", "id", *PLAIN[task.name]]


def measure(task: Path, out: Path, flags: list[str]) -> dict[str, object]:
    if not (out.exists() and openmle.Run(out).summary()["state"] == "finished"):
        shutil.rmtree(out, ignore_errors=True)
        subprocess.run([sys.executable, "-m", "openmle", "search", *arguments(task), "--out", out, *flags])
    shown = openmle.Run(out).summary()
    result = shown["result"] or {}
    return {
        "metric": shown["metric"],
        **{name: result.get(name) for name in ("score", "estimate", "test_score", "rank", "medal")},
        "working nodes": sum(node["status"] == "ok" for node in shown["nodes"]),
        "seconds": round(shown["seconds"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--only", nargs="+", metavar="TASK")
    options, passed = parser.parse_known_args()
    names = options.only or sorted(path.parent.name for path in options.tasks.glob("*/prepared"))
    flags = ["--budget", options.budget, *passed]
    results = {name: measure(options.tasks / name, options.folder / name, flags) for name in names}
    print(pd.DataFrame(results).T.to_string())


if __name__ == "__main__":
    main()
