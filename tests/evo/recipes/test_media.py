import importlib.util
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import wavfile

from openmle_evo.recipes.drafts import drafts
from openmle_evo.recipes.profile import Profile
from openmle_gym.task import Column, Task
from tests.evo.recipes.bench import LIBRARIES, brief, execute, program

ROWS = 60
TORCH = (*LIBRARIES, "torch", "timm", "transformers")
WEIGHTS = ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2")


def image(folder, row, random):
    stripes = np.sin(np.arange(40) / 2 + random.uniform(0, 0.5))[:, None] * 80 + random.normal(
        128, 10, (40, 40)
    )
    picture = Image.fromarray((stripes.T if row % 2 else stripes).astype(np.uint8))
    picture.convert(["L", "RGBA", "P"][row % 3]).resize((40 + row, 40)).save(folder / f"{row}.png")
    return f"{row}.png"


def audio(folder, row, random):
    wave = np.sin(np.arange(4000) * (0.2 + row % 2)) + random.normal(0, 0.3, (1 + row % 3, 4000))
    wavfile.write(folder / f"{row}.wav", 8000, (wave.T * 5000).astype(np.int16))
    return f"{row}.wav"


def text(folder, row, random):
    return f"the film number {row} was {random.choice([['awful', 'dull'], ['superb', 'lovely']][row % 2])}"


def made(folder, make):
    """The first row's cell is empty, and the second's file cannot be read."""
    (folder / "input").mkdir()
    random = np.random.default_rng(0)
    cells = [make(folder / "input", row, random) for row in range(ROWS)]
    cells[0] = ""
    if make is not text:
        (folder / "input" / cells[1]).write_bytes(b"broken")
    frame = pd.DataFrame({"id": range(ROWS), "it": cells, "y": np.arange(ROWS) % 2})
    frame[:40].to_csv(folder / "input/train.csv", index=False)
    frame[40:].drop(columns="y").to_csv(folder / "input/test.csv", index=False)
    return Task(
        name="made",
        description="",
        kind="binary",
        id="id",
        targets=("y",),
        classes=("0", "1"),
        columns=(Column(name="it", type=make.__name__, distinct=ROWS, missing=0),),
        outputs=("y",),
        form="label",
        metric="accuracy",
        higher_is_better=True,
        rows=40,
        test_rows=20,
    )


def accuracy(code, folder):
    submission = pd.read_csv(io.BytesIO(execute(code, folder)))
    return (submission["y"] == submission["id"] % 2).mean()


@pytest.mark.parametrize("make", [image, audio, text])
def test_every_draft_learns_from_files_and_text(tmp_path, make):
    task = made(tmp_path, make)
    for recipe in [*drafts(Profile.of(brief(task)), []), {"images": "pixels", "sizes": True}]:
        assert accuracy(program(task, recipe), tmp_path) >= 0.85, recipe


@pytest.mark.parametrize(("make", "weights"), [(image, WEIGHTS[0]), (text, WEIGHTS[1])])
def test_pretrained_models_are_drafted_only_where_they_can_be_loaded(tmp_path, make, weights):
    task = made(tmp_path, make)

    def loading(**environment):
        recipes = drafts(Profile.of(brief(task, seconds=60, **environment)), [])
        return [code for r in recipes if weights in (code := program(task, r, seconds=60, **environment))]

    assert not loading(libraries=TORCH)
    assert not loading(weights=WEIGHTS)
    code = loading(libraries=TORCH, weights=WEIGHTS)[0]
    if not all(map(importlib.util.find_spec, ["torch", "timm", "transformers"])):
        pytest.skip("running it needs torch, timm and transformers")
    assert accuracy(code, tmp_path) >= 0.85
