"""What a sandbox adds to a program's own work, and how long it takes to get warm.

    python scripts/benchmarks/warm.py [local landlock docker none] [--runs 200]
    scripts/as-rented 0 python scripts/benchmarks/warm.py landlock

The program's own work is the same script repeated inside one execution, where it has no fork, first-touch
page faults, clearing up or round trip to pay for. What `landlock` adds to each opening of a file is in both,
so that is timed apart: compare it with another backend's.
"""

import argparse
import sys
import time
from contextlib import closing
from statistics import median

import numpy as np
import pandas as pd

from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.sandbox.cores import available

LIMITS = Limits(seconds=600, memory=2 << 30)
PROGRAMS = {
    "empty": "open('submission.csv', 'w').close()",
    "scikit-learn": """
import pandas as pd
from sklearn.linear_model import LogisticRegression
train = pd.read_csv("input/train.csv")
y = train.pop("y")
pd.DataFrame(LogisticRegression().fit(train, y).predict_proba(train)).to_csv("submission.csv")
""",
}
REPEATED = """
import statistics, timeit
code = compile({program!r}, "program", "exec")
print(statistics.median(timeit.repeat(lambda: exec(code, {{}}), number=1, repeat={runs})))
"""
OPENING = """
import os, timeit
print(min(timeit.repeat(lambda: os.close(os.open("input/train.csv", os.O_RDONLY)), number=1000)) / 1000)
"""


def measure(backend: str, runs: int) -> None:
    settings = SandboxSettings.model_validate({"backend": backend})
    began = time.perf_counter()
    settings = prepare(settings, trusted=False)
    start = time.perf_counter()
    with closing(open_sandbox(settings, available()[-1:])) as sandbox:
        print(f"{backend}: proved in {start - began:.2f} s, warm in {time.perf_counter() - start:.2f} s")
        inputs = sandbox.scratch / "inputs"
        inputs.mkdir()
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(1400, 57)).round(3))
        table.assign(y=table[0] > table[1]).to_csv(inputs / "train.csv", index=False)
        for name, program in PROGRAMS.items():
            owns, times = [], []
            for number in range(runs):
                if number % 20 == 0:  # In turns, so that a change in the machine's speed hits both alike.
                    repeated = REPEATED.format(program=program, runs=20)
                    owns.append(float(sandbox.run(repeated, inputs, LIMITS).log))
                start = time.perf_counter()
                execution = sandbox.run(program, inputs, LIMITS)
                times.append(time.perf_counter() - start)
                if execution.status != "ok":
                    sys.exit(execution.log)
            own, whole = median(owns), median(times)
            print(
                f"  {name}: {whole * 1e3:.1f} ms = {own * 1e3:.1f} own + {(whole - own) * 1e3:.1f} overhead"
            )
        opening = sandbox.run(OPENING + PROGRAMS["empty"], inputs, LIMITS).log
        print(f"  opening a file: {float(opening) * 1e6:.0f} microseconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("backends", nargs="*", default=["local"])
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    for backend in arguments.backends:
        measure(backend, arguments.runs)
