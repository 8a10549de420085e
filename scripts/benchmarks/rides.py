"""Generate a Kaggle-style folder of taxi rides: python -m scripts.benchmarks.rides FOLDER [ROWS]

It writes FOLDER/rides/ with train.csv, test.csv and sample_submission.csv, and FOLDER/answers.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.tables.io import to_csv

ROWS = 55_000_000
TEST_ROWS = 9_900
CHUNK = 500_000
FIRST, LAST = np.array(["2009-01-01", "2015-07-01"], "M8[s]").astype(int)
HUBS = np.array([[-73.98, 40.755], [-73.87, 40.774], [-73.785, 40.645]])
"""The centre of town and two airports."""


def rides(first: int, rows: int, *, dirty: bool) -> pa.Table:
    """The fare follows from the distance, the hour, the year and the airport. `first` numbers the keys."""
    random = np.random.default_rng(first)
    seconds = random.integers(FIRST, LAST, rows)
    seconds -= seconds % 60 * (random.random(rows) < 0.5)  # Half of the meters know only minutes.
    hubs = random.choice(len(HUBS), (2, rows), p=[0.95, 0.03, 0.02])
    ends = HUBS[hubs] + random.normal(size=(2, rows, 2)) * np.where(hubs, 0.003, 0.017)[..., None]
    kilometres = (abs(ends[0] - ends[1]) * [84, 111]).sum(axis=1)
    traffic = 1 + 0.2 * np.sin((seconds % 86_400 / 3600 - 9) * np.pi / 12)
    rate = np.where(seconds > FIRST + 0.56 * (LAST - FIRST), 1.75, 1.45)
    fare = (2.5 + rate * traffic * kilometres + 5 * (hubs == 2).any(axis=0)) * random.lognormal(0, 0.15, rows)
    passengers = random.choice(np.arange(1, 7), rows, p=[0.7, 0.15, 0.04, 0.02, 0.07, 0.02])
    if dirty:
        ends[:, random.random(rows) < 0.02] = 0
        ends[0, random.random(rows) < 1e-4] *= 40
        ends[1, random.random(rows) < 1e-5] = np.nan
        fare[random.random(rows) < 5e-5] *= -1
        fare[random.random(rows) < 1e-5] *= 100
        passengers[random.random(rows) < 2e-6] = 208
    times = pa.array(seconds.astype("M8[s]")).cast(pa.string())
    counter = pc.utf8_lpad(pa.array(first + np.arange(rows)).cast(pa.string()), 8, "0")
    places = {
        f"{end}_{axis}": pa.array(ends[i, :, j].round(6), from_pandas=True)
        for i, end in enumerate(["pickup", "dropoff"])
        for j, axis in enumerate(["longitude", "latitude"])
    }
    return pa.table(
        {
            "key": pc.binary_join_element_wise(times, counter, "."),
            "fare_amount": fare.round(1),
            "pickup_datetime": pc.binary_join_element_wise(times, "UTC", " "),
            **places,
            "passenger_count": passengers,
        }
    )


def write_rides(folder: Path, rows: int = ROWS) -> list:
    """Returns the arguments that name the task."""
    task = folder / "rides"
    task.mkdir(parents=True)
    with (task / "train.csv").open("wb") as file:
        for first in range(0, rows, CHUNK):
            chunk = rides(first, min(CHUNK, rows - first), dirty=True)
            options = pa.csv.WriteOptions(
                include_header=not first, quoting_style="none", quoting_header="none"
            )
            pa.csv.write_csv(chunk, file, options)
    test = rides(rows, TEST_ROWS, dirty=False)
    for path, table in {
        task / "test.csv": test.drop_columns("fare_amount"),
        task / "sample_submission.csv": pa.table({"key": test["key"], "fare_amount": [11.35] * TEST_ROWS}),
        folder / "answers.csv": test.select(["key", "fare_amount"]),
    }.items():
        with path.open("wb") as file:
            to_csv(table, file)
    return [task, "--metric", "rmse", "--answers", folder / "answers.csv"]


if __name__ == "__main__":
    write_rides(Path(sys.argv[1]), *map(int, sys.argv[2:]))
