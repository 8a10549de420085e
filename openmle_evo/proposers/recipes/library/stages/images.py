"""The stages of a program that trains a network on each row's images."""

import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from openmle_evo.proposers.recipes.library.constants import (
    RECIPE,
    SEED,
    TIME_SHARE,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.devices import device, mixed_precision
from openmle_evo.proposers.recipes.library.features.prepared import BACKBONE, SIDE
from openmle_evo.proposers.recipes.library.models.backbone import load_network
from openmle_evo.proposers.recipes.library.models.convnet import build_network
from openmle_evo.proposers.recipes.library.models.training import batch_losses, train
from openmle_evo.proposers.recipes.library.stages.targets import count_outputs, decode_logits, encode_targets

SHIFT: float = 0.08  # at most, as a share of the side
ZOOM: float = 0.0  # at most, in or out


def as_batch(pixels: Array, model: Learnt) -> Tensor:
    """Standardise images, and put them on the device with their channels first."""
    images = torch.tensor(pixels, device=device).permute(0, 3, 1, 2)
    return (images.float() - model["mean"]) / model["std"]


def augment(images: Tensor) -> Tensor:
    """Move each image at random."""
    count = len(images)
    moves = torch.eye(2, 3).repeat(count, 1, 1)
    if RECIPE["flips"] == "mirror":
        moves[torch.rand(count) < 0.5, 0] *= -1
    elif RECIPE["flips"] == "all":
        moves[torch.rand(count, 2) < 0.5] *= -1
        moves[::2] = moves[::2].flip(1)  # with the flips, this gives all quarter turns
    if ZOOM:
        moves *= 1 + ZOOM * (2 * torch.rand(count, 1, 1) - 1)
    moves[:, :, 2] = 2 * SHIFT * (2 * torch.rand(count, 2) - 1)
    grid = nn.functional.affine_grid(moves.to(device), images.shape, align_corners=False)
    moved = nn.functional.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    deadline = time.monotonic() + TIME_SHARE * seconds
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    pixels = features["pixels"]
    model: Learnt = {"mean": float(pixels[:100].mean()), "std": float(pixels[:100].std()) + 1}
    y = encode_targets(rows, model)
    weight = rows[WEIGHT].to_numpy(float) / rows[WEIGHT].mean()
    outputs = count_outputs(y, model)
    if BACKBONE:
        network, optimisers = load_network(pixels.shape[3], outputs)
    else:
        network, optimisers = build_network(as_batch(pixels[:100], model), outputs, seconds)
    model["network"] = network.to(memory_format=torch.channels_last)
    losses = batch_losses(network, lambda batch: augment(as_batch(pixels[batch], model)), y, weight)
    train(network, optimisers, losses, deadline)
    return model


def views(images: Tensor) -> list[Tensor]:
    """Give the flipped copies whose outputs are averaged."""
    if RECIPE["flips"] == "all":
        return [images, images.flip(3), images.flip(2).mT, images.flip(2, 3).mT]
    return [images, images.flip(3)]


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    network, pixels, parts = model["network"].to(device), features["pixels"], []
    with torch.no_grad(), mixed_precision():
        for batch in np.array_split(pixels, min(len(pixels), 1 + len(pixels) * SIDE**2 // 300_000)):
            images = as_batch(batch, model)
            if RECIPE["flips"] and RECIPE["average_flips"]:
                parts.append(torch.stack([network(view).float() for view in views(images)]).mean(0))
            else:
                parts.append(network(images))
    return decode_logits(torch.cat(parts), model)
