"""What staged programs save on heavy tasks.

    python -m scripts.benchmarks.staged sharing IMAGES FOLDER    # train.csv and test.csv: id, image, label
    python -m scripts.benchmarks.staged long DENOISING FOLDER    # MLE-bench's denoising-dirty-documents
    python -m scripts.benchmarks.staged predict RUN NEW.csv      # a finished run, and its test table

`sharing` needs timm. It scores 20 candidates with the same features, on an empty cache. `long` searches for 8
minutes with one network. In both a scripted model answers at once.
"""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from openmle_evo.journal import Journal
from openmle_gym.staged import cache
from tests.command import Started, model, openmle, show
from tests.scripted import Scripted, program

PROGRAMS = Path(__file__).parent / "programs"


def search(code, *arguments):
    with (
        Scripted(lambda request: program(code(request.number))) as server,
        Started("search", *arguments, *model(server)) as command,
    ):
        print(command.finish(timeout=3600).err, command.out)


def sharing(images: Path, run: Path) -> None:
    cache.trim(0)
    text = (PROGRAMS / "frozen_backbone.py").read_text()
    task = [images / "train.csv", "--test", images / "test.csv", "--target", "label", "--id", "id"]
    options = ["--metric", "accuracy", "--folds", 1, "--evals", 20, "--in-flight", 1, "--out", run]
    search(lambda number: text.replace("C = 1.0", f"C = {0.8**number:.4f}"), *task, *options)
    nodes = show(run)["nodes"]
    assert [node["status"] for node in nodes] == ["ok"] * 20
    first, total = nodes[0]["seconds"], sum(node["seconds"] for node in nodes)
    print(f"Sandbox time: {first:.0f} s for the first, {total:.0f} s for all 20: {total / first:.2f} times.")


def long(task: Path, run: Path) -> None:
    text = (PROGRAMS / "denoiser.py").read_text()
    search(
        lambda number: text.replace("width=24", f"width={24 + 4 * (number % 5)}"),
        task,
        "--budget",
        "8m",
        "--out",
        run,
    )
    with Journal.read(run) as journal:
        print(f"Of {journal.elapsed:.0f} s, long fits had {journal.result.long_fits}. {journal.time}")


def predict(run: Path, new: Path) -> None:
    submitted = pd.read_csv(run / "submission.csv").iloc[:, 1:]
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        openmle("predict", run, new, "--out", f"{scratch}/out.csv")
        print(f"openmle predict: {time.monotonic() - began:.2f} s for {len(submitted):,} rows")
        print(f"  largest difference: {difference(pd.read_csv(f'{scratch}/out.csv'), submitted):.2g}")
        openmle("export", run, f"{scratch}/exported")
        sys.path.insert(0, scratch)
        loaded, rows = importlib.import_module("exported.predict").load(), pd.read_csv(new)[:200]
        seconds, answers = [], []
        for at in range(len(rows)):
            began = time.monotonic()
            answers.append(loaded.predict(rows[at : at + 1]))
            seconds.append(time.monotonic() - began)
    median, most = 1000 * statistics.median(seconds), 1000 * max(seconds)
    members = len(show(run)["result"]["members"])
    print(f"One row, {members} members: median {median:.1f} ms, at most {most:.0f}")
    print(f"  largest difference: {difference(pd.concat(answers), submitted[: len(rows)]):.2g}")


def difference(predicted: pd.DataFrame, submitted: pd.DataFrame) -> float:
    return np.abs(predicted[submitted.columns].to_numpy(float) - submitted.to_numpy(float)).max()


if __name__ == "__main__":
    {"sharing": sharing, "long": long, "predict": predict}[sys.argv[1]](*map(Path, sys.argv[2:]))
