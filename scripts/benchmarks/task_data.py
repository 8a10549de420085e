"""Times the Gym's work on a task's data, at several sizes: python scripts/benchmarks/task_data.py [CASE...]

Each case runs in its own process, on generated data in a temporary folder.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from PIL import Image

from openmle_gym.evaluation import staging
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from openmle_gym.splits import plan

TABLES = {
    "small": (5_000, 20),
    "medium": (300_000, 20),
    "long": (3_000_000, 20),
    "broad": (2_000, 500),
    "wide": (2_000, 5_000),
}
IMAGES = {"images": 10_000, "many-images": 100_000}


def write_table(path: Path, rows: int, width: int, first: int = 0) -> None:
    """A fifth of the columns are categories, and the label follows from three of the numbers."""
    random = np.random.default_rng(first)
    words = pa.array([f"kind {n}" for n in range(50)])
    columns = {
        f"c{n}": random.normal(size=rows).round(5) if n % 5 else words.take(random.integers(0, 50, rows))
        for n in range(width)
    }
    label = columns["c1"] + columns["c2"] * columns["c3"] + random.normal(size=rows) > 0
    table = pa.table({"id": first + np.arange(rows), **columns, "label": label.astype(int)})
    pyarrow.csv.write_csv(table.drop_columns("label") if first else table, path)


def write_images(folder: Path, count: int) -> None:
    """Each class has a brighter row of its own. A tenth as many again are for testing."""
    random = np.random.default_rng(0)
    for number in range(count + count // 10):
        pixels = random.integers(0, 200, (16, 16), np.uint8)
        pixels[number % 10] += 40
        place = folder / (f"train/class{number % 10}" if number < count else "test")
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"{number}.png")


def write(case: str, folder: Path) -> list:
    """Returns the arguments that name the task."""
    if case in IMAGES:
        write_images(folder / "data", IMAGES[case])
        return [folder / "data"]
    rows, width = TABLES[case]
    write_table(folder / "data", rows, width)
    write_table(folder / "test.csv", rows // 10, width, first=rows)
    return [folder / "data", "--target", "label", "--id", "id", "--test", folder / "test.csv"]


def measure(case: str, folder: Path) -> None:
    seconds = {}

    def timed(name, step, repeats=1):
        start = time.perf_counter()
        for _ in range(repeats):
            result = step()
        seconds[name] = (time.perf_counter() - start) / repeats
        return result

    source = Source(task=str(folder / "data"), target="label")
    timed("first load", lambda: load(source))
    dataset = timed("load", lambda: load(source))
    fold = timed("plan", lambda: plan(dataset, 5, seed=0)).folds[0]
    timed("pickle", lambda: pickle.loads(pickle.dumps(dataset, protocol=5)))
    (folder / "input").mkdir()
    timed("stage", lambda: staging.stage(dataset, fold, folder / "input"))
    sample = (folder / "input" / "sample_submission.csv").read_bytes()
    predictions = timed("read", lambda: dataset.read(fold, sample), repeats=10)
    timed("score", lambda: dataset.score(fold.query, predictions), repeats=10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{case}: " + ", ".join(f"{name} {1000 * each:,.1f} ms" for name, each in seconds.items()), end="")
    print(f"; peak {peak:.2f} GB")


def main() -> None:
    if sys.argv[1:2] == ["--measure"]:
        return measure(sys.argv[2], Path(sys.argv[3]))
    for case in sys.argv[1:] or [*TABLES, *IMAGES]:
        with tempfile.TemporaryDirectory() as folder:
            write(case, Path(folder))
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            subprocess.run([sys.executable, __file__, "--measure", case, folder], env=environment, check=True)
    return None


if __name__ == "__main__":
    main()
