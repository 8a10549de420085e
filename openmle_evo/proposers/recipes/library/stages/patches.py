"""The stages of a program whose answer is an array: a U-Net learns from patches, and predicts by tiles."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from openmle_evo.proposers.recipes.library.constants import (
    METRIC,
    RECIPE,
    SEED,
    TARGET,
    TIME_SHARE,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.devices import device, mixed_precision
from openmle_evo.proposers.recipes.library.features.cells import (
    MASKS,
    PICTURES,
    SHAPE,
    answer_shape,
    as_planes,
    learn_layout,
    read_target,
    scaled,
)
from openmle_evo.proposers.recipes.library.models.training import BATCH_SIZE, EPOCHS, muon_and_adam, train
from openmle_evo.proposers.recipes.library.models.unet import LEVELS, UNet

WIDTH: int = 32  # channels of the first level, in a fit of 10 seconds on a CPU
PATCH: int = 64  # the side of what the network trains on
GROUP: int = 16  # so many rows are in memory at a time
TILE: int = 768  # the side of what it predicts at once


def as_tensor(planes: Array, channels: int, size: tuple[int, ...]) -> Tensor:
    """Stretch an array to a size, and put it on the device with its channels first."""
    image = torch.tensor(scaled(planes), device=device).permute(2, 0, 1)[
        np.arange(channels) % planes.shape[2]
    ]
    return (
        image if image.shape[1:] == size else nn.functional.interpolate(image[None], size, mode="bilinear")[0]
    )


def read_pair(planes: Array, path: str, model: Learnt) -> Tensor:
    """Stack the channels of a row's standardised input and of its answer."""
    target = as_planes(read_target(path))
    x = (as_tensor(planes, model["channels"], target.shape[:2]) - model["mean"]) / model["std"]
    return torch.cat([x, as_tensor(target, model["outputs"], target.shape[:2])])


def cut_patch(pair: Tensor, height: int, width: int) -> Tensor:
    """Cut a random patch. One that would overhang is moved inside, so that the edges get their share."""
    room = np.subtract(pair.shape[1:], (height, width))
    top, left = np.random.randint(-PATCH // 4, room + PATCH // 4 + 1).clip(0, room)
    patch = pair[:, top : top + height, left : left + width]
    if RECIPE["flips"]:
        return patch.flip([axis for axis in (1, 2) if np.random.rand() < 0.5])
    return patch


def patch_losses(
    model: Learnt, inputs: list[Array], paths: list[str], weight: Array
) -> Iterator[tuple[float, Tensor]]:
    """Give the losses of batches of patches. In an epoch, their area is that of all the rows."""
    groups = max(len(paths) // GROUP, 1)
    for epoch in range(EPOCHS):
        for turn, group in enumerate(np.array_split(np.random.permutation(len(paths)), groups)):
            pairs = [read_pair(inputs[row], paths[row], model) for row in group]
            height, width = np.min([pair.shape[1:] for pair in pairs], axis=0).clip(max=PATCH)
            shares = np.array([pair[0].numel() for pair in pairs], float)
            steps = int(np.ceil(shares.sum() / (BATCH_SIZE * height * width)))
            if WEIGHT:
                shares *= weight[group]
            for step in range(steps):
                chosen = np.random.choice(len(pairs), BATCH_SIZE, p=shares / shares.sum())
                batch = torch.stack([cut_patch(pairs[at], height, width) for at in chosen])
                x, target = batch.split([model["channels"], model["outputs"]], dim=1)
                yield (epoch + (turn + step / steps) / groups) / EPOCHS, cell_loss(forward(model, x), target)


def forward(model: Learnt, x: Tensor) -> Tensor:
    with mixed_precision():
        return model["network"](x) if MASKS else model["network"](x) * model["spread"] + model["centre"]


def cell_loss(outputs: Tensor, target: Tensor) -> Tensor:
    if MASKS:
        # Dice loss keeps a small object from being lost in its background.
        inside = outputs.sigmoid()
        dice = (2 * (inside * target).sum() + 1) / (inside.sum() + target.sum() + 1)
        return nn.functional.binary_cross_entropy_with_logits(outputs, target) + 1 - dice
    if PICTURES:
        # Predictions are clipped, so it is no error to overshoot black or white.
        outputs = torch.where(outputs.clamp(0, 1) == target, target, outputs)
    return (
        (outputs - target).abs().mean()
        if METRIC == "mae"
        else (outputs - target).square().mean().add(1e-30).sqrt()
    )


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    deadline = time.monotonic() + TIME_SHARE * seconds
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    model: Learnt = {}
    usable = learn_layout(rows, features["planes"], model)
    inputs, paths = [features["planes"][row] for row in usable], rows[TARGET][usable].tolist()
    weight = rows[WEIGHT][usable].to_numpy(float) + 1e-12
    cells = np.concatenate([scaled(planes).ravel() for planes in inputs[:GROUP]])
    model["mean"], model["std"] = float(cells.mean()), float(cells.std()) or 1
    if not MASKS:
        cells = np.concatenate([read_target(path).ravel() for path in paths[:GROUP]])
        model["centre"], model["spread"] = float(cells.mean()), float(cells.std()) or 1
    work = seconds / 10 * (100 if device == "cuda" else 1)
    width = 16 * round(WIDTH / 16 * np.clip(work**0.1, 1, 3))
    network = UNet(model["channels"], model["outputs"], width)
    model["network"] = network.to(device, memory_format=torch.channels_last)
    train(network, muon_and_adam(network), patch_losses(model, inputs, paths, weight), deadline)
    return model


def predict_tiles(model: Learnt, x: Tensor) -> Tensor:
    """Predict overlapping tiles, and keep the middle of each."""
    outputs, margin = x.new_empty(model["outputs"], *x.shape[1:]), 8 * 2**LEVELS
    for top, left in itertools.product(range(0, x.shape[1], TILE), range(0, x.shape[2], TILE)):
        above, before = min(top, margin), min(left, margin)
        tile = x[None, :, top - above : top + TILE + margin, left - before : left + TILE + margin]
        middle = forward(model, tile)[0, :, above : above + TILE, before : before + TILE]
        outputs[:, top : top + TILE, left : left + TILE] = middle
    return outputs


def predict_array(model: Learnt, planes: Array) -> Any:
    if not SHAPE and planes.size == 1:  # unreadable, so its shape is unknown
        return 0.0 if MASKS else model["centre"]
    shape = tuple(SHAPE) if SHAPE else answer_shape(model, planes)
    x = (as_tensor(planes, model["channels"], (*shape, 1)[:2]) - model["mean"]) / model["std"]
    outputs = predict_tiles(model, x)
    if RECIPE["flips"]:
        outputs = (outputs + predict_tiles(model, x.flip(1, 2)).flip(1, 2)) / 2
    if MASKS:
        outputs = outputs.sigmoid()
    elif PICTURES:
        outputs = outputs.clamp(0, 1)
    return outputs.permute(1, 2, 0).reshape(shape).cpu().numpy()


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> list[Array]:
    model["network"].to(device)
    with torch.no_grad():
        return [predict_array(model, planes) for planes in features["planes"]]
