"""Small generated tasks whose target is an image, a mask or an array for each row."""

import numpy as np
import pandas as pd
from PIL import Image

from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.gym.samples import save

TRAIN, TEST = range(30), range(30, 34)


def clean(number):
    return np.random.default_rng(number).integers(0, 200, (5 + number % 3, 8)).astype(np.uint8)


def put(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array) if path.suffix == ".npy" else Image.fromarray(array).save(path)


def pictures(folder, answer=clean, suffix=".png"):
    """Write train.csv, test.csv and answers.csv. An input is its `clean` picture, 50 levels brighter."""
    for number in (*TRAIN, *TEST):
        put(folder / f"inputs/{number}.png", clean(number) + 50)
        put(folder / f"out/{number}{suffix}", answer(number))
    rows = pd.DataFrame(
        [(f"p{n}", f"inputs/{n}.png", f"out/{n}{suffix}") for n in (*TRAIN, *TEST)],
        columns=["id", "image", "out"],
    )
    save(folder / "train.csv", rows[: len(TRAIN)])
    save(folder / "test.csv", rows[len(TRAIN) :][["id", "image"]])
    save(folder / "answers.csv", rows[len(TRAIN) :][["id", "out"]][::-1])
    return folder


def load_pictures(folder, **options):
    given = {"target": "out", "test": folder / "test.csv", "answers": folder / "answers.csv"} | options
    return load(Source(task=str(folder / "train.csv"), **given))
