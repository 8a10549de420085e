"""The `prepare_NAME` stages: costly work on files and text, done once for each row.

Recipes share a result only if the code is identical, so nothing here may use the seed or a model's settings.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageOps
from transformers import AutoModel, AutoTokenizer

from openmle_evo.proposers.recipes.library.constants import FILES, IMAGES, RECIPE, TEXTS, Array
from openmle_evo.proposers.recipes.library.devices import device, mixed_precision

BACKBONE: str = ""
SIDE: int = 128  # of an image, in pixels
TEXT_MODEL: str = ""


def prepare_sizes(rows: pd.DataFrame) -> Array:
    """Give the size of each file."""
    sizes = rows[FILES].map(lambda path: Path("input", path).stat().st_size, "ignore")
    return sizes.to_numpy(float)


def picture(path: str, side: int) -> Array:
    """Read an upright square of colours from 0 to 1; black where the file is missing or unreadable."""
    try:
        with Image.open(f"input/{path}") as image:
            image.draft("RGB", (side, side))
            image.load()
            with suppress(Exception):  # a damaged EXIF tag need not cost the picture
                ImageOps.exif_transpose(image, in_place=True)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return np.zeros((side, side, 3), dtype=np.float32)
    if image.mode[0] in "IF":  # 16 bits or floats, which RGB would clip
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        if RECIPE.get("images") in ("edges", "pixels"):
            grey /= 1 if image.mode == "F" else 65535
        else:
            grey /= np.abs(grey).max() or 1  # floats have no fixed range, and 16 bits often hold only 12
        return np.dstack([np.asarray(Image.fromarray(grey).resize((side, side)))] * 3)
    if image.has_transparency_data:  # on grey, against which both black and white show
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
        return np.asarray(flat.convert("RGB").resize((side, side)), dtype=np.float32) / 255
    return np.asarray(image.convert("RGB").resize((side, side)), dtype=np.float32) / 255


def prepare_pixels(rows: pd.DataFrame) -> Array:
    """Give each row's images as bytes, with the channels of one after those of another."""
    pixels = np.empty((len(rows), SIDE, SIDE, 3 * len(IMAGES)), np.uint8)
    for row, paths in enumerate(rows[IMAGES].to_numpy()):
        pixels[row] = np.dstack([picture(path, SIDE) for path in paths]).clip(0, 1) * 255 + 0.5
    return pixels


def edges(paths: list[str]) -> Array:
    """Give a thumbnail, colour quantiles, and the strength of edges by direction in a 4 by 4 grid."""
    images = np.stack([picture(path, 32) for path in paths])
    down, across = np.gradient(images.mean(axis=3), axis=(1, 2))
    direction, strength = np.round(np.arctan2(down, across) / np.pi * 4) % 8, np.hypot(down, across)
    parts = [np.sqrt((strength * (direction == d)).reshape(-1, 4, 8, 4, 8).mean((2, 4))) for d in range(8)]
    parts.append(images.reshape(-1, 8, 4, 8, 4, 3).mean((2, 4)))
    parts.append(np.quantile(images[:, ::2, ::2], [0.05, 0.25, 0.5, 0.75, 0.95], axis=(1, 2)).swapaxes(0, 1))
    return np.hstack([part.reshape(len(images), -1) for part in parts], dtype=np.float32)


@cache
def load_backbone() -> tuple[Any, int]:
    """Give the frozen model, and the side of the images that it takes."""
    backbone = timm.create_model(f"hf-hub:{BACKBONE}", pretrained=True, num_classes=0)
    side, config = SIDE, backbone.pretrained_cfg
    if isinstance(backbone, timm.models.VisionTransformer):
        backbone.set_input_size(img_size=(SIDE, SIDE))
    elif config.get("fixed_input_size"):
        side = config["input_size"][-1]
    return backbone.eval().to(device, memory_format=torch.channels_last), side


def embed_images(paths: list[str]) -> Any:
    """Give the pooled features of a frozen backbone."""
    backbone, side = load_backbone()
    config = backbone.pretrained_cfg
    images = (np.stack([picture(path, side) for path in paths]) - config["mean"]) / config["std"]
    with torch.no_grad(), mixed_precision():
        features = backbone(torch.tensor(images, dtype=torch.float32, device=device).permute(0, 3, 1, 2))
    return features.float().cpu().numpy()


def prepare_images(rows: pd.DataFrame) -> Array:
    """Describe each row's images by a vector."""
    paths = rows[IMAGES].to_numpy().ravel().tolist()
    if RECIPE["images"] == "pixels":
        return np.stack([picture(path, 12) for path in paths]).reshape(len(rows), -1)
    batches = (paths[start : start + 32] for start in range(0, len(paths), 32))
    return np.vstack(list(map(embed_images if BACKBONE else edges, batches))).reshape(len(rows), -1)


@cache
def load_text_model() -> tuple[Any, Any]:
    encoder = AutoModel.from_pretrained(TEXT_MODEL, dtype=torch.float32, output_hidden_states=True)
    return AutoTokenizer.from_pretrained(TEXT_MODEL), encoder.eval().to(device)


def prepare_meanings(rows: pd.DataFrame) -> Any:
    """Embed each text: the mean of its tokens' states in the upper half of a frozen encoder."""
    tokenizer, encoder = load_text_model()
    cells = [" ".join(cell.split()) or "(none)" for cell in rows[TEXTS].to_numpy(object, na_value="").ravel()]
    texts, vectors = sorted(dict.fromkeys(cells), key=len), []  # texts of like length need little padding
    with torch.no_grad(), mixed_precision():
        for start in range(0, len(texts), 32):
            batch = texts[start : start + 32]
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt")
            layers, mask = encoder(**tokens.to(device)).hidden_states, tokens["attention_mask"][..., None]
            states = torch.stack(layers[len(layers) // 2 :]).float().mean(0)
            vectors.append(((states * mask).sum(1) / mask.sum(1)).cpu().numpy())
    return np.vstack(vectors)[pd.Index(texts).get_indexer(pd.Index(cells))].reshape(len(rows), -1)
