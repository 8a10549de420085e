"""Run the real `openmle` command, and make small tasks and programs for it."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil

OPENMLE = [sys.executable, "-m", "openmle"]


class Started(subprocess.Popen):
    """The command in the background. `before` is code that its process runs first."""

    def __init__(self, *arguments, env=None, before="", **options):
        self.seen = set()
        command = [sys.executable, "-c", f"{before}\nimport openmle.__main__"] if before else OPENMLE
        super().__init__(
            [*command, *map(str, arguments)],
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def family(self):
        """All live processes that have been seen to descend from it."""
        if self.poll() is None:
            self.seen |= set(psutil.Process(self.pid).children(recursive=True))
        return [process for process in self.seen if process.is_running()]

    def finish(self, timeout=300):
        self.out, self.err = self.communicate(timeout=timeout)
        return self

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)


def openmle(*arguments, expect=0, **options):
    with Started(*arguments, **options) as command:
        command.finish()
    assert command.returncode == expect, command.out + command.err
    assert "Traceback" not in command.err
    return command


def show(run):
    return json.loads(openmle("show", run, "--json").out)


def until(condition, seconds=300):
    """The limit only keeps a broken test from hanging."""
    deadline = time.perf_counter() + seconds
    while not (found := condition()):
        assert time.perf_counter() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def interrupted_once(path):
    """Code for `Started` that presses Ctrl-C at the first node that is committed when this path exists."""
    return f"""
import os, signal
from openmle_evo.journal import Journal

def add_node(*arguments, add_node=Journal.add_node, **options):
    add_node(*arguments, **options)
    if os.path.exists({str(path)!r}):
        Journal.add_node = add_node
        os.kill(os.getpid(), signal.SIGINT)

Journal.add_node = add_node
"""


def table(folder, rows=300):
    """A regression task in which y = 2a + b + noise. Returns its arguments."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": range(rows + 20), "a": rng.normal(size=rows + 20), "b": rng.normal(size=rows + 20)}
    )
    frame["y"] = 2 * frame.a + frame.b + rng.normal(size=rows + 20) / 10
    frame[:rows].to_csv(folder / "train.csv", index=False)
    frame[rows:].drop(columns="y").to_csv(folder / "test.csv", index=False)
    return [
        folder / "train.csv",
        "--target",
        "y",
        "--test",
        folder / "test.csv",
        "--id",
        "id",
        "--metric",
        "rmse",
    ]


def predicting(expression, before=""):
    """A program for `table`'s task."""
    return f"""\
import pandas as pd
train, test = pd.read_csv("input/train.csv"), pd.read_csv("input/test.csv")
{before}
pd.DataFrame({{"id": test["id"], "y": {expression}}}).to_csv("submission.csv", index=False)
"""


def model(server):
    """The arguments that make a scripted server the only proposer."""
    return ["--model", "scripted", "--base-url", server.url, "--sandbox", "local", "--no-tuning"]
