import json
import subprocess
import sys
from random import Random

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from scipy.io import wavfile

from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, options
from openmle_evo.proposers.recipes.script import render
from openmle_gym.loading.side_files import TYPES
from openmle_gym.staged import source
from openmle_gym.system.paths import bundled
from openmle_gym.task import Column, Task
from tests.evo.proposers.recipes.bench import (
    FAMILIES,
    TORCH,
    WEIGHTS,
    brief,
    dataset,
    execute,
    program,
    skill,
)
from tests.gym.recordings import CODECS, record
from tests.gym.sandbox.boxes import require_deep

pytestmark = pytest.mark.slow

ROWS = 60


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


def made(folder, make, type=None):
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
        columns=(Column(name="it", type=type or make.__name__, distinct=ROWS, missing=0),),
        outputs=("y",),
        form="label",
        metric="accuracy",
        higher_is_better=True,
        rows=40,
        test_rows=20,
    )


def accuracy(code, folder):
    train, test = (pd.read_csv(folder / f"input/{name}.csv") for name in ("train", "test"))
    return (execute(code, folder, train, test).argmax(axis=1) == test["id"] % 2).mean()


def test_recipes_that_share_features_share_the_code_that_prepares_them(tmp_path):
    kinds = ("image", "audio", "text", "number", "category", "date")
    columns = tuple(Column(name=f"{t}{i}", type=t, distinct=ROWS, missing=0.1) for t in kinds for i in (1, 2))
    profile = DataProfile.of(
        brief(made(tmp_path, text).model_copy(update={"columns": columns}), TORCH, WEIGHTS)
    )
    shared = {"images": WEIGHTS[0], "meanings": WEIGHTS[1], "sounds": 24, "sizes": True}
    random, found = Random(0), set()
    for family in [*FAMILIES] * 3:
        wanted = {name: random.choice(values) for name, values in options(profile, family).items()}
        code = render(profile, complete(profile, wanted | shared | {"family": family}))
        found |= source.parse(code).prepare.items()
    assert sorted(name for name, _ in found) == sorted(shared)


@pytest.mark.parametrize("make", [image, audio, text])
def test_every_draft_learns_from_files_and_text(tmp_path, make):
    task = made(tmp_path, make)
    for recipe in [*drafts(DataProfile.of(brief(task)), []), {"images": "pixels", "sizes": True}]:
        assert accuracy(program(task, recipe), tmp_path) >= 0.85, recipe


@pytest.mark.parametrize(("make", "weights"), [(image, WEIGHTS[0]), (text, WEIGHTS[1])])
def test_pretrained_models_are_drafted_only_where_they_can_be_loaded(tmp_path, make, weights):
    task = made(tmp_path, make)

    def loading(**environment):
        recipes = drafts(DataProfile.of(brief(task, seconds=60, **environment)), [])
        return [code for r in recipes if weights in (code := program(task, r, seconds=60, **environment))]

    assert not loading(libraries=TORCH)
    assert not loading(weights=WEIGHTS)
    code = loading(libraries=TORCH, weights=WEIGHTS)[0]
    require_deep()
    assert accuracy(code, tmp_path) >= 0.85


def stripes(row, random):
    """From 0 to 1."""
    lines = np.sin(np.arange(40) / 2 + random.uniform(0, 0.5))[:, None] * 0.3 + random.normal(
        0.5, 0.03, (40, 40)
    )
    return lines.T if row % 2 else lines


def grey(values):
    return Image.fromarray((values * 255).astype(np.uint8))


def deep(values):
    return Image.fromarray((values * 65535).astype(np.uint16))


def on_its_side(values):
    picture = grey(values).transpose(Image.Transpose.ROTATE_90)
    picture.getexif()[ExifTags.Base.Orientation] = 6
    return picture


def ink(values):
    """Black all over: the picture is in the alpha channel."""
    return Image.merge("LA", [grey(0 * values), grey(1 - values)])


PICTURES = [
    *((suffix, grey) for suffix, type in TYPES.items() if type == "image"),
    *((suffix, deep) for suffix in (".png", ".tif", ".pgm")),
    *((suffix, on_its_side) for suffix in (".jpg", ".png", ".tif", ".webp")),
    (".png", ink),
    (".png", lambda values: grey(values).convert("RGB").quantize(16)),
    (".jpg", lambda values: grey(values).convert("CMYK")),
    (".tif", lambda values: Image.fromarray(np.where(np.eye(40), np.nan, values).astype(np.float32))),
]


@pytest.mark.parametrize(("suffix", "draw"), PICTURES)
def test_images_of_every_format_look_like_those_in_training(tmp_path, suffix, draw):
    def make(folder, row, random):
        name = f"{row}.png" if row < 40 else f"{row}{suffix}"
        picture = (grey if row < 40 else draw)(stripes(row, random))
        picture.save(folder / name, exif=picture.getexif())
        return name

    task = made(tmp_path, make, "image")
    for images in ("edges", "pixels"):
        assert accuracy(program(task, {"family": "linear", "images": images}), tmp_path) == 1


SOUNDS = [
    *((suffix, {}) for suffix in CODECS),
    (".wav", {"rate": 44100, "layout": "stereo"}),
    (".wav", {"rate": 8000}),
    (".mp3", {"rate": 44100}),
    *((".wav", {"codec": codec}) for codec in ("pcm_u8", "pcm_s24le", "pcm_f32le")),
]


@pytest.mark.parametrize(("suffix", "settings"), SOUNDS)
def test_sounds_of_every_format_and_rate_sound_like_those_in_training(tmp_path, suffix, settings):
    def make(folder, row, random):
        name, more = (f"{row}.wav", {}) if row < 40 else (f"{row}{suffix}", settings)
        return record(folder / name, pitch=[440, 1200][row % 2], seconds=0.3, seed=row, **more).name

    assert set(CODECS) == {suffix for suffix, type in TYPES.items() if type == "audio"}
    assert accuracy(program(made(tmp_path, make, "audio"), {"family": "linear"}), tmp_path) == 1


def test_every_sandbox_has_the_decoders_and_names_them():
    folder = bundled("sandboxes")
    survey = subprocess.check_output([sys.executable, "-m", "runner.installation"], cwd=folder)
    image = {line.partition("==")[0] for line in (folder / "cpu.txt").read_text().split()}
    assert {"av", "pillow"} <= image & json.loads(survey)["libraries"].keys()


def test_the_first_draft_reads_text_that_has_no_spaces(tmp_path):
    random = np.random.default_rng(0)
    letters = random.choice([chr(0x4E00 + i) for i in range(30)], (2000, 160))
    y = random.integers(2, size=2000)
    texts = [
        "".join([*row[:80], ["优秀", "糟糕"][label], *row[80:]])
        for row, label in zip(letters, y, strict=True)
    ]
    data = dataset(tmp_path, pd.DataFrame({"review": texts, "y": y}))
    first = drafts(DataProfile.of(brief(data.task)), [])[0]
    assert skill(data, first) > 0.9
    assert "优" not in program(data.task, first)
