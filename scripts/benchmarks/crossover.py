"""The crossover ablation with the recipes, on real tables: crossover.py FOLDER tuning|checking [FLAG...]."""

import subprocess
import sys
from pathlib import Path

from tables import CHECKING, TUNING

FLAGS = ["--seeds", "5", "--evals", "40", "--folds", "1", "--timeout", "30m", "--cpus-per-run", "1"]


if __name__ == "__main__":
    folder, which, flags = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    tasks = [table.small_task(folder) for table in {"tuning": TUNING, "checking": CHECKING}[which]]
    command = ["ablate", "crossover", *tasks, *FLAGS, *flags, "--out", folder / "ablation"]
    sys.exit(subprocess.call([sys.executable, "-m", "openmle", *command]))
