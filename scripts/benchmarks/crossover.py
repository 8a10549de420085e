"""The crossover ablation with the recipes, on real tables: crossover.py FOLDER tuning|checking [FLAG...].

Each table is cut to a random 1,000 labelled rows, to keep nodes quick. Up to 2,000 of its other
rows become test rows with answers, which join the sealed rows in judging the outcome.
"""

import subprocess
import sys
from pathlib import Path

import tomli_w
from tables import CHECKING, TUNING, Table

LABELLED = 1000
UNSEEN = 2000
FLAGS = ["--seeds", "5", "--evals", "40", "--folds", "1", "--timeout", "30m", "--cpus-per-run", "1"]


def write(table: Table, folder: Path) -> Path:
    frame = table.read().sample(frac=1, random_state=0).reset_index(drop=True)
    labelled = min(LABELLED, len(frame) * 3 // 4)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in {"train": frame[:labelled], "test": frame[labelled : labelled + UNSEEN]}.items():
        part.to_csv(folder / f"{name}.csv", index_label="row_id", lineterminator="\r\n")
    definition = {"test": "test.csv", "id": "row_id", "target": table.target, "metric": table.metric}
    (folder / "task.toml").write_text(tomli_w.dumps(definition))
    return folder


if __name__ == "__main__":
    folder, which, flags = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    tasks = [write(table, folder / table.name) for table in {"tuning": TUNING, "checking": CHECKING}[which]]
    command = ["ablate", "crossover", *tasks, *FLAGS, *flags, "--out", folder / "ablation"]
    sys.exit(subprocess.call([sys.executable, "-m", "openmle", *command]))
