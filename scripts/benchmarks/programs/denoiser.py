"""A small convolutional network that trains for as long as it is told."""

import time

import numpy as np
import torch
from PIL import Image
from torch import nn


def read(path):
    return np.asarray(Image.open(f"input/{path}").convert("L"), np.float32) / 255


def prepare_page(rows):
    return [read(path) for path in rows["image"]]


class Net(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        layers = [nn.Conv2d(1, width, 3, padding=1), nn.ReLU()]
        for dilation in (2, 4, 8, 1):
            layers += [nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
        self.body = nn.Sequential(*layers, nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, x):
        return x + self.body(2 * x - 1.5)


def fit(rows, features, seconds):
    began = time.time()
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    dirty, clean = features["page"], [read(path) for path in rows["clean"]]
    net = Net().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(net.parameters())
    while (done := (time.time() - began) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 3e-3 * min(1, 20 * done, 2 * (1 - done))
        crops = [
            (i, rng.integers(dirty[i].shape[0] - 48), rng.integers(dirty[i].shape[1] - 48))
            for i in rng.integers(len(rows), size=4)
        ]
        x, y = (
            torch.from_numpy(np.stack([pages[i][r : r + 48, c : c + 48] for i, r, c in crops]))[:, None]
            for pages in (dirty, clean)
        )
        loss = (net(x) - y).square().mean().sqrt()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return net.eval()


def predict(model, rows, features):
    with torch.no_grad():
        return [
            model(torch.from_numpy(page)[None, None])[0, 0].clamp(0, 1).numpy() for page in features["page"]
        ]
