"""Arrays read from files, and the neighbourhoods of their cells."""

from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from openmle_evo.proposers.recipes.library.constants import TARGET, WEIGHT, Array, Learnt

INPUT: str = ""
SHAPE: list[int] = []
MASK_ABOVE: float = 0.5
MASKS: bool = False
PICTURES: bool = False
RADIUS: int = 2  # of the patch around a cell
REACHES: list[int] = [5, 11, 31]  # the sizes of the windows that describe its surroundings


def read_array(path: str) -> Any:
    """Read a .npy file as floats, or an image as it is stored."""
    if path.lower().endswith(".npy"):
        return np.load(f"input/{path}").astype(np.float32)
    with Image.open(f"input/{path}") as image:
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def scaled(array: Array) -> Array:
    """Give an image's integers as values from 0 to 1, and floats as they are."""
    top = 1 if array.dtype.kind in "bf" else 255 if array.itemsize == 1 else 65535
    return array.astype(np.float32) / top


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


def read_target(path: str) -> Any:
    """Read a row's answer."""
    target = scaled(read_array(path))
    if MASKS and PICTURES:
        target = as_planes(target)[..., : 1 if target.shape[2:] == (2,) else 3].max(axis=2)
    return (target > MASK_ABOVE).astype(np.float32) if MASKS else target


def learn_layout(rows: pd.DataFrame, inputs: list[Array], model: Learnt) -> list[int]:
    """Note how an answer's shape follows from its input's, and list the rows that can be learnt from."""
    usable = [i for i, planes in enumerate(inputs) if planes.size > 1] or [0]
    if WEIGHT:
        usable = [i for i in usable if rows[WEIGHT][i] > 0] or usable
    target = read_target(rows[TARGET][usable[0]])
    model["channels"] = min(max(planes.shape[2] for planes in inputs), 8)
    model["outputs"] = as_planes(target).shape[2]
    if not SHAPE:
        model["zoom"] = np.divide(as_planes(target).shape[:2], inputs[usable[0]].shape[:2])
        model["axes"], model["colours"] = target.ndim, target.shape[2:]
    return usable


def answer_shape(model: Learnt, planes: Array) -> tuple[int, ...]:
    return (*np.round(model["zoom"] * planes.shape[:2]).astype(int), *model["colours"])[: model["axes"]]


def surroundings(planes: Array, shape: tuple[int, ...], channels: int) -> tuple[Array, Array]:
    """Stretch an input to the output's shape, and give each cell's patch and what lies further around it."""
    planes = scaled(planes)[..., np.arange(channels) % planes.shape[2]]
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
