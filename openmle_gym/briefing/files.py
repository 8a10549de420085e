"""Describe files by their headers or first lines. No image or sound is decoded."""

import codecs
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from openmle_gym.briefing.columns import shares, span
from openmle_gym.tables.media import CONTAINERS

T = TypeVar("T")

HEAD_BYTES = 4096
LINE = 160


def summary(paths: Sequence[Path], type: str) -> str:
    """Describe a sample of a column's files. Those that cannot be read are passed over."""
    if type == "image" and (images := _each(_image, paths)):
        widths, heights, modes = zip(*images, strict=True)
        return f"width {span(widths)}, height {span(heights)}, PIL mode {_usual(modes)}"
    if type == "audio" and (sounds := _each(_sound, paths)):
        rates, channels, seconds = zip(*sounds, strict=True)
        lengths = [round(length, 2) for length in seconds if length]
        return f"Hz {_usual(rates)}; channels {_usual(channels)}" + (
            f"; seconds {span(lengths)}" if lengths else ""
        )
    if arrays := _each(_array, [path for path in paths if path.suffix == ".npy"]):
        shapes, types = zip(*arrays, strict=True)
        return f"shape {_usual(shapes)}; dtype {_usual(types)}"
    sizes = _each(lambda path: path.stat().st_size, paths)
    return f"{span(sizes)} bytes" if sizes else "unreadable"


def head(path: Path, lines: int, length: int) -> str:
    """Give a text file's first lines, indented, in about this many characters. Any other file gives none."""
    try:
        with path.open("rb") as file:
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(file.read(HEAD_BYTES))
    except (OSError, UnicodeDecodeError):
        return ""
    if "\0" in text:
        return ""
    shown: list[str] = []
    for line in text.splitlines()[:lines]:
        line = "    " + (line if len(line) <= LINE else f"{line[:LINE]}...")
        if shown and sum(map(len, [*shown, line])) > length:
            break
        shown.append(line)
    return "\n".join(shown).rstrip()


def _each(read: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
    found = []
    with warnings.catch_warnings(action="ignore"):
        for path in paths:
            with suppress(Exception):  # Each format has errors of its own.
                found.append(read(path))
    return found


def _usual(values: Sequence[object]) -> str:
    counts = Counter(values)
    return str(values[0]) if len(counts) == 1 else shares(counts, 3)


def _image(path: Path) -> tuple[int, int, str]:
    from PIL import Image

    with Image.open(path) as image:
        return image.width, image.height, image.mode


def _sound(path: Path) -> tuple[int, int, float]:
    """Read the sample rate, the number of channels, and the seconds, which are 0 if none are stated."""
    import av

    options = {"format_whitelist": CONTAINERS, "probesize": "32768"}
    with av.open(path.absolute(), container_options=options, metadata_errors="ignore") as file:
        stream = file.streams.audio[0]
        return stream.rate, stream.channels, (file.duration or 0) / av.time_base


def _array(path: Path) -> tuple[tuple[int, ...], str]:
    array = np.load(path, mmap_mode="r")
    return array.shape, array.dtype.name
