"""A small convolutional network, learnt from scratch. Its images may have any size and number of channels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from openmle_evo.proposers.recipes.library.devices import device
from openmle_evo.proposers.recipes.library.models.training import muon_and_adam

WIDTH: int = 32  # channels of the first block, in a fit of 10 seconds on a CPU
STRIDE: int = 2  # of the first layer
BLOCKS: int = 2  # each halves the side and doubles the channels
POOLING: str = "mean"


def whitening(sample: Tensor) -> nn.Module:
    """Give a fixed first layer: the patches' principal components, of unit variance and either sign."""
    size = 2 * STRIDE
    patches = nn.functional.unfold(sample, size, stride=size).mT.flatten(0, 1)
    variances, axes = torch.linalg.eigh((patches.T @ patches / len(patches)).double())
    filters = (axes / (variances + 0.01).sqrt()).T[-24:].reshape(-1, sample.shape[1], size, size).float()
    layer = nn.Conv2d(sample.shape[1], 2 * len(filters), size, STRIDE, padding=STRIDE // 2, bias=False)
    layer.weight.data = torch.cat([filters, -filters])
    return layer.requires_grad_(False)


def convolution(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]


def build_network(sample: Tensor, outputs: int, seconds: float) -> tuple[nn.Module, list[Any]]:
    """Give a network for images like `sample`, and its optimisers. With more time, it is wider."""
    work = seconds / 10 * (100 if device == "cuda" else 1)
    width = 16 * round(WIDTH / 16 * np.clip(work**0.15, 1, 3))
    first = whitening(sample)
    layers = [first, nn.ReLU(True), *convolution(first.out_channels, width)]
    for _ in range(BLOCKS):
        layers += convolution(width, 2 * width, stride=2) + convolution(2 * width, 2 * width)
        width *= 2
    layers.append(nn.AdaptiveMaxPool2d(1) if POOLING == "max" else nn.AdaptiveAvgPool2d(1))
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, outputs))
    nn.init.zeros_(network[-1].weight)
    return network, muon_and_adam(network.to(device))
