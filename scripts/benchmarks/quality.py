"""Test error for time spent, with no language model, beside AutoGluon and FLAML.

    python -m scripts.benchmarks.quality FOLDER [ENTRY...] [--tuning] [--only TABLE...]

An entry is TOOL:SECONDS, and errors are given as ratios to the first entry's. Results are kept in FOLDER, so
the same command carries on after a kill.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from scripts.benchmarks import peers
from scripts.benchmarks.tables import CHECKING, TUNING, Table


def error(table: Table, data: Path, submission: Path) -> float:
    """1 - AUC, log loss or RMSE, worked out here so that no entry marks its own work."""
    truth = pd.read_csv(data / "answers.csv", index_col="row_id")[table.target]
    found = pd.read_csv(submission, index_col="row_id").loc[truth.index]
    if table.metric == "rmse":
        return root_mean_squared_error(truth, found)
    if table.metric == "auc":
        return 1 - roc_auc_score(truth, found.iloc[:, -1])
    given = (found * pd.get_dummies(truth.astype(str))).sum(axis=1)
    # A tool may leave out a class that is very rare. The floor keeps that one row from deciding the table.
    return -np.log(given.clip(1e-6)).mean()


def measure(folder: Path, table: Table, entry: str) -> dict[str, float]:
    tool, seconds = entry.split(":")
    out = folder / f"{tool}-{seconds}" / table.name
    if not (out / "measured.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        data, submission = table.write(folder / "tables"), out / "submission.csv"
        if tool != "openmle":
            peers.command(folder, tool)
        began = time.monotonic()
        if tool == "openmle":
            options = [*table.arguments(data), "--budget", f"{seconds}s", "--out", out]
            subprocess.run([sys.executable, "-m", "openmle", "search", *options], check=True)
        else:
            peers.run(folder, tool, data, table.target, table.metric, seconds, submission)
        measured = {"seconds": time.monotonic() - began, "error": error(table, data, submission)}
        (out / "measured.json").write_text(json.dumps(measured))
    return json.loads((out / "measured.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("entries", nargs="*", default=["autogluon:240", "flaml:60", "openmle:60"])
    parser.add_argument("--tuning", action="store_true", help="use the tuning tables")
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    options = parser.parse_args()
    tables = TUNING if options.tuning else CHECKING
    results = {
        (table.name, entry): measure(options.folder.absolute(), table, entry)
        for table in tables
        if not options.only or table.name in options.only
        for entry in options.entries
    }
    frame = pd.DataFrame(results).T.unstack(sort=False)
    ratios = frame["error"].div(frame["error"][options.entries[0]], axis=0)
    print(frame["error"].to_string(float_format="{:.5g}".format), ratios.round(3), sep="\n\n")
    summary = {
        "geometric mean": np.exp(np.log(ratios).mean()),
        "tables won": (ratios < 1).sum(),
        "mean seconds": frame["seconds"].mean(),
    }
    print(pd.DataFrame(summary).round(3))


if __name__ == "__main__":
    main()
