import numpy as np
import pandas as pd
import pytest
import torch

from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.profile import DataProfile
from tests.evo.proposers.recipes.bench import (
    LIBRARIES,
    brief,
    holdout,
    imported,
    lint,
    predict,
    program,
    skill,
    stepped,
)
from tests.gym.pictures import TEST, TRAIN, clean, load_pictures, pictures, put

pytestmark = pytest.mark.slow

WITH_TORCH = (*LIBRARIES, "torch")
ANSWERS = {
    "grey": (clean, ".png"),
    "colour": (lambda n: np.dstack([clean(n), 255 - clean(n), clean(n) // 2]), ".png"),
    "mask": (lambda n: np.dstack([(clean(n) > 100) * np.uint8(255)] * 3), ".png"),
    "enlarged": (lambda n: np.kron(clean(n), np.ones((2, 2))) - 1000, ".npy"),
}


@pytest.mark.parametrize("kind", ANSWERS)
def test_each_cell_is_learnt_from_the_input_around_it(tmp_path, kind):
    data = load_pictures(pictures(tmp_path, *ANSWERS[kind]))
    for recipe in drafts(DataProfile.of(brief(data.task)), [])[:2]:
        assert skill(data, recipe) > 0.5, recipe
        (tmp_path / f"{recipe['family']}.py").write_text(program(data.task, recipe))
    assert lint(tmp_path) == ""


def unet(data, **wanted):
    return program(data.task, {"family": "unet", "width": 16, "levels": 2} | wanted, libraries=WITH_TORCH)


def unet_skill(data, **wanted):
    split = holdout(data)
    guess = predict(data, stepped(unet(data, **wanted), 200), split)
    return data.skill(split.query, data.score(split.query, guess))


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_unet_is_drafted_first_and_learns_answers_of_every_kind(tmp_path, kind):
    data = load_pictures(pictures(tmp_path, *ANSWERS[kind]))
    assert drafts(DataProfile.of(brief(data.task, WITH_TORCH)), [])[0]["family"] == "unet"
    assert unet_skill(data, flips=kind == "colour") > 0.5
    for flips in (False, True):
        (tmp_path / f"flips_{flips}.py").write_text(unet(data, flips=flips))
    assert lint(tmp_path) == ""


def test_tiles_leave_no_seams(tmp_path):
    with imported(unet(load_pictures(pictures(tmp_path)))) as module, torch.no_grad():
        torch.manual_seed(0)
        model = {"network": module.UNet(1, 1, 8).to(module.device), "outputs": 1, "centre": 0, "spread": 1}
        image = torch.randn(1, 150, 101, device=module.device)
        whole = module.predict_tiles(model, image)
        module.TILE = 48
        assert (module.predict_tiles(model, image) - whole).abs().max() < 0.1 * whole.std()


def test_signals_of_one_length_are_learnt_with_sample_weights(tmp_path):
    pictures(tmp_path, lambda n: np.roll(clean(n).ravel()[:40], 1) / 10, ".npy")
    for number in (*TRAIN, *TEST):
        put(tmp_path / f"inputs/{number}.npy", clean(number).ravel()[:40])
    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(tmp_path / name).replace(r"\.png", ".npy", regex=True)
        rows.assign(w=rows.index % 3).to_csv(tmp_path / name, index=False)
    data = load_pictures(tmp_path, weight="w", answers=None)
    for family in ("network", "linear"):
        assert skill(data, {"family": family}) > 0.5
    assert unet_skill(data) > 0.3


def test_an_unreadable_input_still_gets_an_answer(tmp_path):
    pictures(tmp_path)
    for number in (0, 1):
        (tmp_path / f"inputs/{number}.png").write_bytes(b"broken")
    data = load_pictures(tmp_path)
    assert skill(data, {"family": "linear"}) > 0.3
    assert unet_skill(data) > 0.3


@pytest.mark.parametrize("varies", [True, False])
def test_with_no_input_file_every_row_gets_the_average(tmp_path, varies):
    pictures(tmp_path, lambda n: clean(n)[: None if varies else 5] // 20 + np.arange(0, 160, 20, np.uint8))
    for name in ("train.csv", "test.csv"):
        pd.read_csv(tmp_path / name).assign(image=lambda rows: rows.index % 7).to_csv(
            tmp_path / name, index=False
        )
    data = load_pictures(tmp_path)
    (recipe,) = drafts(DataProfile.of(brief(data.task)), [])
    split = holdout(data)
    error = data.score(split.query, predict(data, program(data.task, recipe), split))
    assert error < (0.2 if varies else 0.02)
    (tmp_path / "average.py").write_text(program(data.task, recipe))
    assert lint(tmp_path) == ""
