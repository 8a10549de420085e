from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from openmle_evo.proposers.recipes import backbones
from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, options
from openmle_evo.proposers.recipes.script import render
from openmle_gym.staged import source
from tests.evo.proposers.recipes.bench import (
    TORCH,
    WEIGHTS,
    brief,
    dataset,
    holdout,
    imported,
    lint,
    predict,
    program,
    stepped,
)
from tests.gym.sandbox.boxes import require_deep

pytestmark = pytest.mark.slow

RESNET, DINO = WEIGHTS[0], "timm/vit_small_patch14_dinov2.lvd142m"
LEVEL = np.arange(72) % 3
TARGETS = {
    "binary": {"y": np.where(LEVEL > 0, "None", "007")},
    "multiclass": {"y": np.take(["a", "b", "c"], LEVEL)},
    "multilabel": {"y": LEVEL > 0, "z": LEVEL == 1},
    "regression": {"y": 1000.5 + 7.3 * LEVEL + np.arange(72) / 100},
    "several": {"y": LEVEL + np.arange(72) / 1000, "z": -3.1 * LEVEL + np.arange(72) / 1000},
}


def made(folder, kind="multiclass", more=None, **settings):
    """Noisy images of several sizes, each with one strong colour, which gives its targets."""
    random = np.random.default_rng(0)
    for row, level in enumerate(LEVEL):
        pixels = random.integers(0, 100, (20 + row % 5, 24, 3)) + 120 * np.eye(3)[level]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")
    frame = pd.DataFrame(
        {"image": [f"{row}.png" for row in range(len(LEVEL))]} | TARGETS[kind] | (more or {})
    )
    return dataset(folder, frame, tuple(TARGETS[kind]), **settings)


def skill(data, steps=40, **wanted):
    split = holdout(data)
    code = program(data.task, {"side": 32, "width": 16} | wanted, libraries=TORCH, weights=(RESNET,))
    return data.skill(split.query, data.score(split.query, predict(data, stepped(code, steps), split)))


def profile_of(task, rows, gpus=0):
    profile = DataProfile.of(
        brief(task.model_copy(update={"rows": rows}), TORCH, (RESNET, DINO), seconds=200)
    )
    return replace(profile, environment=profile.environment.model_copy(update={"gpus": gpus}))


@pytest.mark.parametrize("kind", TARGETS)
def test_a_network_from_scratch_learns_every_kind_of_task(tmp_path, kind):
    assert skill(made(tmp_path, kind), family="convnet") > 0.6


def test_it_learns_from_a_second_image_with_weights_and_every_augmentation(tmp_path):
    both = {
        "image": ["0.png", "1.png"] * 36,
        "other": [f"{row}.png" for row in range(72)],
        "w": np.arange(72) % 5,
    }
    data = made(tmp_path, more=both, weight="w")
    assert [column.type for column in data.task.columns] == ["image", "image"]
    assert skill(data, family="convnet", flips="all", zoom=0.25, pooling="max") > 0.6


def test_a_backbone_is_fine_tuned(tmp_path):
    require_deep()
    assert skill(made(tmp_path), 30, family="backbone", side=64) > 0.5


@pytest.mark.parametrize(("flips", "count"), [(False, 1), ("mirror", 2), ("all", 8)])
def test_images_are_flipped_only_as_decided(tmp_path, flips, count):
    wanted = {"family": "convnet", "flips": flips, "shift": 0.0}
    image = torch.arange(16.0).view(1, 1, 4, 4)
    with imported(program(made(tmp_path).task, wanted, libraries=TORCH)) as module:
        torch.manual_seed(0)
        found = module.augment(image.repeat(200, 1, 1, 1).to(module.device)).cpu().unique(dim=0)
    assert len(found) == count
    assert any(torch.equal(one, image[0]) for one in found)


def test_every_option_gives_tidy_code_and_the_same_pixels(tmp_path):
    profile, prepared = profile_of(made(tmp_path).task, 100), set()
    for family in ("convnet", "backbone"):
        for turn in range(3):
            wanted = {name: values[turn % len(values)] for name, values in options(profile, family).items()}
            code = render(profile, complete(profile, wanted | {"family": family, "side": 64}))
            (tmp_path / f"{family}{turn}.py").write_text(code)
            prepared.add(source.parse(code).prepare["pixels"])
    assert lint(tmp_path) == ""
    assert len(prepared) == 1


def test_the_first_draft_and_the_backbones_suit_the_rows_and_the_hardware(tmp_path):
    task = made(tmp_path).task
    few, many, on_gpu = profile_of(task, 500), profile_of(task, 10_000), profile_of(task, 10_000, gpus=1)
    assert drafts(few, [])[0]["images"] == drafts(on_gpu, [])[0]["images"] == DINO
    assert drafts(many, [])[0]["family"] == "convnet"
    assert backbones.side(many, DINO) < backbones.side(few, DINO) == 224
    assert backbones.frozen(many) == [RESNET, DINO]
    assert backbones.frozen(profile_of(task, 10**6)) == []
