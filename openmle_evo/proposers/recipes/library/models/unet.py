"""A U-Net, which maps an image of any size to another of the same size."""

import torch
from torch import Tensor, nn

LEVELS: int = 3  # each halves the side, and so doubles how far a cell sees


class Residual(nn.Sequential):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Level(nn.Module):  # type: ignore[misc]
    """Works at half the resolution of its input, with the `deeper` levels inside it."""

    def __init__(self, before: int, after: int, width: int, deeper: int) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(before, width, 4, 2, 1), Residual(width))
        self.inner = Level(width, width, width + 16, deeper - 1) if deeper else None
        self.up = nn.Sequential(Residual(width), nn.Conv2d(width, 4 * after, 1), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(x + self.inner(x) if self.inner else x)


class UNet(nn.Module):  # type: ignore[misc]
    """Adds its levels' correction to a linear map of each cell, which is computed in full precision."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.levels = Level(inputs, outputs, width, LEVELS - 1)
        self.linear = nn.Parameter(torch.eye(inputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        padded = nn.functional.pad(x, (0, -width % 2**LEVELS, 0, -height % 2**LEVELS), "replicate")
        linear = (x[:, :, None] * self.linear[..., None, None]).sum(1)
        return (
            linear + self.levels(padded.contiguous(memory_format=torch.channels_last))[..., :height, :width]
        )
