"""The stages of a program that trains a convolutional network on windows of log-mel spectrograms."""

import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from openmle_evo.proposers.recipes.library.constants import (
    SEED,
    TIME_SHARE,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.devices import device
from openmle_evo.proposers.recipes.library.features.sounds import MELS
from openmle_evo.proposers.recipes.library.models.training import batch_losses, muon_and_adam, train
from openmle_evo.proposers.recipes.library.stages.targets import count_outputs, decode_logits, encode_targets

CHANNELS: int = 64  # in a fit of 10 seconds on a CPU
STEM: int = 16  # channels of the layers that slide along frequency too
MOST_FRAMES: int = 300  # in a window
STRETCH: float = 0.15  # of time, at most
MASK: float = 0.15  # the largest share of the frames, and of the bands, that is hidden


def window_of(clip: Array, frames: int, place: float, rate: float = 1) -> Any:
    """Cut a window from a clip, or pad the clip to one. `place` runs from 0, the start, to 1, the end."""
    at = np.round(place * (len(clip) - rate * frames) + rate * np.arange(frames)).astype(int)
    return clip.take(at, axis=0, mode="clip") * ((at >= 0) & (at < len(clip)))[:, None]


def as_batch(windows: list[Array]) -> Tensor:
    """Put windows on the device, as images of bands by frames."""
    return torch.tensor(np.stack(windows), device=device).mT[:, None] / 64 - 1.5


def augmented(clips: list[Array], frames: int) -> Tensor:
    """Shift and stretch each clip in time, change its level, and mask some frames and bands."""
    places, rates = np.random.rand(len(clips)), np.random.uniform(1 - STRETCH, 1 + STRETCH, len(clips))
    windows = [window_of(clip, frames, *how) for clip, *how in zip(clips, places, rates, strict=True)]
    batch = as_batch(windows) + 0.2 * torch.randn(len(clips), 1, 1, 1, device=device)
    if MASK:
        for axis in (torch.linspace(0, 1, MELS)[:, None], torch.linspace(0, 1, frames)):
            centres, widths = torch.rand(2, len(clips), 1, 1, 1)
            batch *= ((axis - centres).abs() > MASK * widths / 2).to(device)
    return batch


def sound_network(outputs: int, seconds: float) -> nn.Module:
    """Give convolutions along time, with the bands as channels. With more time, they are wider."""
    work = seconds / 10 * (100 if device == "cuda" else 1)
    width = 16 * round(CHANNELS / 16 * np.clip(work**0.15, 1, 4))
    layers: list[nn.Module] = []
    if STEM:
        layers += [nn.Conv2d(1, STEM, 4, 2, 1, bias=False), nn.BatchNorm2d(STEM), nn.ReLU()]
        layers += [nn.Conv2d(STEM, STEM, 3, (2, 1), 1, bias=False), nn.BatchNorm2d(STEM), nn.ReLU()]
    layers.append(nn.Flatten(1, 2))
    before = STEM * MELS // 4 if STEM else MELS
    for after, stride in [(width, 1), (width, 2), (2 * width, 2), (2 * width, 1)]:
        layers += [nn.Conv1d(before, after, 5, stride, 2, bias=False), nn.BatchNorm1d(after), nn.ReLU()]
        before = after
    layers += [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(before, outputs)]
    return nn.Sequential(*layers).to(device)


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    deadline = time.monotonic() + TIME_SHARE * seconds
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    clips = features["spectrograms"]
    frames = int(np.clip(1.1 * np.quantile([len(clip) for clip in clips], 0.9), 32, MOST_FRAMES))
    model: Learnt = {"frames": frames}
    y = encode_targets(rows, model)
    weight = rows[WEIGHT].to_numpy(float) / rows[WEIGHT].mean()
    network = model["network"] = sound_network(count_outputs(y, model), seconds)
    losses = batch_losses(network, lambda batch: augmented([clips[i] for i in batch], frames), y, weight)
    train(network, muon_and_adam(network), losses, deadline)
    return model


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    network, frames, means = model["network"].to(device), model["frames"], []
    with torch.no_grad():
        for clip in features["spectrograms"]:
            places = np.linspace(0, 1, max(3, 2 * len(clip) // frames))  # windows that overlap
            means.append(network(as_batch([window_of(clip, frames, place) for place in places])).mean(0))
    return decode_logits(torch.stack(means), model)
