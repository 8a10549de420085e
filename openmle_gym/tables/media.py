"""Find the images and sounds that cannot be decoded. An exported model carries a copy of this module."""

import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

CONTAINERS = "wav,w64,flac,ogg,mp3,aiff,mov,aac,matroska,caf,au,asf,amr,nistsphere"
"""The formats that FFmpeg may open.

It goes by content, and would otherwise follow a playlist that is named like a sound to other files.
"""
WHOLE = 0.9
"""A sound with less than this share of the length that its header states was cut off."""
UNKNOWN_SIZE = 0x7FFF0000
"""A WAV file that was written to a pipe states a size above this."""


def unreadable(paths: Iterable[Path], type: Literal["image", "audio"]) -> list[Path]:
    """The files that are missing, damaged or cut off, in the order given.

    Ogg files, and MP3 files with no header, state no length: one that is cut off passes as a shorter sound.
    """
    decodes, paths = _image_decodes if type == "image" else _sound_decodes, list(paths)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(8) as pool:
        return [path for path, whole in zip(paths, pool.map(decodes, paths), strict=True) if not whole]


def _image_decodes(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path) as image:
            image.draft(None, (1, 1))  # A JPEG is still read to its end, but several times faster.
            image.load()
    except Exception:  # Each of Pillow's formats has errors of its own.
        return False
    return True


def _sound_decodes(path: Path) -> bool:
    import av

    try:
        with av.open(
            path.absolute(), container_options={"format_whitelist": CONTAINERS}, metadata_errors="ignore"
        ) as file:
            stream, container = file.streams.audio[0], file.format.name
            seconds = sum(frame.samples / frame.rate for frame in file.decode(stream))
            # Where there is no header, FFmpeg guesses the length from the first frames' bit rate.
            guessed = container == "aac" or (container == "mp3" and not stream.start_time)
            stated = 0 if guessed else (stream.duration or 0) * (stream.time_base or 0)
        return seconds > 0 and seconds >= WHOLE * stated - 0.1 and not _is_short_wav(path)
    except (av.FFmpegError, OSError, IndexError, ValueError):
        return False


def _is_short_wav(path: Path) -> bool:
    """Whether a WAV file is shorter than its header states. FFmpeg goes by the file's size alone."""
    with path.open("rb") as file:
        name, stated = file.read(4), int.from_bytes(file.read(4), "little")
    return name == b"RIFF" and stated < UNKNOWN_SIZE and path.stat().st_size < WHOLE * stated
