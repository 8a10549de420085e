"""Rebuild the default priors: search each tuning table with the recipes alone, and distil the runs.

    python -m scripts.build_priors FOLDER [--evals N] [--rows N] [--jobs N]

Runs are kept in FOLDER, and those already there are resumed.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openmle_evo.output_folder import JOURNAL, replace
from openmle_evo.proposers.priors import SHIPPED, distil
from scripts.benchmarks.tables import TUNING, Table


def search(table: Table, folder: Path, evals: int, rows: int) -> Path:
    data = table.write(folder, rows=rows)
    run = data / "run"
    folds = 3 if len(table.read()) < 5000 else 1
    limits = f"--evals {evals} --folds {folds} --timeout 60s --workers 1 --cpus-per-run 1".split()
    command = ["search", *table.arguments(data), *limits, "--no-priors", "--no-tuning", "--out", str(run)]
    if (run / JOURNAL).exists():
        command = ["resume", str(run), "--evals", str(evals)]
    subprocess.run([sys.executable, "-m", "openmle", *command], check=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--evals", type=int, default=24, help="nodes for each table")
    parser.add_argument("--rows", type=int, default=8000, help="the most rows to take of a table")
    parser.add_argument("--jobs", type=int, default=2, help="searches at once")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = list(
            pool.map(lambda table: search(table, options.folder, options.evals, options.rows), TUNING)
        )
    replace(SHIPPED, f"{distil(runs).model_dump_json()}\n".encode())


if __name__ == "__main__":
    main()
