"""Arrays read from files, and the neighbourhoods of their cells."""

from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from openmle_evo.proposers.recipes.library.constants import Array

INPUT: str = ""
RADIUS: int = 2  # of the patch around a cell
REACHES: list[int] = [5, 11, 31]  # the sizes of the windows that describe its surroundings


def read_array(path: str) -> Any:
    """Read a .npy file, or an image as values from 0 to 1."""
    if path.lower().endswith(".npy"):
        return np.load(f"input/{path}").astype(np.float32)
    with Image.open(f"input/{path}") as image:
        pixels = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    return pixels.astype(np.float32) / {"b": 1, "f": 1}.get(
        pixels.dtype.kind, 255 if pixels.itemsize == 1 else 65535
    )


def as_planes(array: Array) -> Array:
    """Give an array the axes height, width and channel."""
    return array.reshape(*(*array.shape, 1, 1)[:2], -1)


def prepare_planes(rows: pd.DataFrame) -> list[Array]:
    """Read each row's input. One that is missing or unreadable becomes a single cell."""
    found = []
    for path in rows[INPUT].fillna(""):
        try:
            found.append(np.nan_to_num(as_planes(read_array(path)), posinf=0, neginf=0))
        except (OSError, SyntaxError, ValueError, EOFError):
            found.append(np.zeros((1, 1, 1), np.float32))
    return found


def surroundings(planes: Array, shape: tuple[int, ...], channels: int) -> tuple[Array, Array]:
    """Stretch an input to the output's shape, and give each cell's patch and what lies further around it."""
    planes = planes[..., np.arange(channels) % planes.shape[2]]
    if planes.shape[:2] != shape:
        zoom = [*np.divide(shape, planes.shape[:2]), 1]
        planes = ndimage.zoom(planes, zoom, order=1, mode="nearest", grid_mode=True)
    padded = np.pad(planes, [(RADIUS, RADIUS), (RADIUS, RADIUS), (0, 0)], mode="edge")
    grey, wider = planes.mean(axis=2), [*np.indices(shape, np.float32) / np.float32(max(shape))]
    for size in REACHES:
        wider += [ndimage.uniform_filter(grey, size), ndimage.uniform_filter(grey**2, size)]
        # Closing and opening wipe out dark and light marks, and leave the background.
        wider += [ndimage.grey_closing(grey, size), ndimage.grey_opening(grey, size)]
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * RADIUS + 1,) * 2, (0, 1)), np.stack(wider)


def cell_features(patches: Array, wider: Array, cells: Array) -> Array:
    """Give a row of features for each of these cells, which are counted line by line."""
    down, across = np.divmod(cells, patches.shape[1])
    return np.hstack([patches[down, across].reshape(len(cells), -1), wider[:, down, across].T])
