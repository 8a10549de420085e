"""Whole searches on large generated inputs: is the budget kept, and in how much memory?

python -m scripts.benchmarks.scale long|wide|many-images|rides [BUDGET]
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

from scripts.benchmarks.rides import write_rides
from scripts.benchmarks.task_data import write
from tests.command import Started, show


def main(case: str, budget: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        task = write_rides(Path(scratch)) if case == "rides" else write(case, Path(scratch))
        run, peak = Path(scratch, "run"), 0
        began = time.monotonic()
        with Started("search", *task, *(["--budget", budget] if budget else []), "--out", run) as search:
            while search.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    driver = psutil.Process(search.pid)
                    family = [driver, *driver.children(recursive=True)]
                    peak = max(peak, sum(process.memory_full_info().pss for process in family))
                time.sleep(0.5)
            seconds = time.monotonic() - began
            print(search.finish().err, search.out, sep="\n")
        worked = [node["finished"] for node in show(run)["nodes"] if node["status"] == "ok"]
        submission = pd.read_csv(run / "submission.csv").dropna()
    print(
        f"{case}: back after {seconds:.0f} s, with {len(submission):,} rows written; {len(worked)} programs "
        f"worked, the first after {min(worked):.0f} s; all processes together peaked at {peak / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
