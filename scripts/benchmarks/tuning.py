"""Tune the harness with the recipes, on real tables: python -m scripts.benchmarks.tuning FOLDER [FLAG...]

Its result may become the defaults, so the held-out tasks are tuning tables too.
"""

import subprocess
import sys
from pathlib import Path

from scripts.benchmarks.tables import TUNING

ROLES = {
    "--evolve": ("email", "HI", "Chile", "Fishing", "Computers", "gss_wages"),
    "--holdout": ("HMDA", "OJ", "BEPS", "SaratogaHouses"),
}
FLAGS = ["--rounds", "10", "--evals", "30", "--folds", "1", "--timeout", "30m", "--cpus-per-run", "1"]

if __name__ == "__main__":
    folder, tables = Path(sys.argv[1]), {table.name: table for table in TUNING}
    tasks = [
        word for role in ROLES for name in ROLES[role] for word in (role, tables[name].small_task(folder))
    ]
    command = ["tune", *tasks, *FLAGS, *sys.argv[2:], "--out", folder / "tuned"]
    sys.exit(subprocess.call([sys.executable, "-m", "openmle", *command]))
