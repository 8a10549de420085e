"""Warn of a task's images and sounds that cannot be decoded."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from openmle_gym.errors import InputError
from openmle_gym.system.paths import cache
from openmle_gym.tables import media
from openmle_gym.tables.archives import cached
from openmle_gym.tables.column_names import listing
from openmle_gym.task_config import RawTask

DECODED = 1000
"""This many files are always decoded. Beyond them, an image that begins and ends properly passes."""
FRAMES = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PNG": b"IEND\xaeB`\x82"}


def notes(
    raw: RawTask,
    column: str,
    kind: Literal["image", "audio"],
    copies: Mapping[str, Path],
    test_paths: Sequence[str | None],
) -> list[str]:
    """Return a warning that names the column's unreadable files, if there are any.

    `copies` has the copy of each original, and `test_paths` the original of each test row.
    Raises `InputError` if no file can be read.
    """
    bad = _unreadable(sorted(set(copies.values()), key=lambda path: path.name), kind)
    if not (paths := [path for path, copy in copies.items() if copy.name in bad]):
        return []
    roots = re.escape(f"{cache('archives')}/") + r"\w+/|" + re.escape(f"{raw.folder}/")
    shown = listing(re.sub(f"^({roots})", "", path)[-60:] for path in paths)
    if len(paths) == len(copies) and raw.config.reading_version > 1:
        raise InputError(
            f"none of the files in {column!r} can be read as {kind}: {shown}; repair or convert them"
        )
    note = (
        f"Warning: {len(paths):,} of the {len(copies):,} files in {column!r} cannot be read as {kind}, "
        f"or are cut off: {shown}."
    )
    if affected := sum(copies[path].name in bad for path in test_paths if path):
        note += (
            f" This affects {affected:,} of the {len(test_paths):,} test rows. A submission needs every row, "
            "so each still gets a prediction in submission.csv, but that prediction means nothing."
        )
    return [note]


def _unreadable(copies: Sequence[Path], kind: Literal["image", "audio"]) -> set[str]:
    """Return the names of the unreadable copies. Names are content hashes, so the result is cached."""

    def check(folder: Path) -> None:
        doubtful = [*copies[:DECODED], *(path for path in copies[DECODED:] if not _is_framed(path))]
        names = [path.name for path in media.unreadable(doubtful, kind)]
        (folder / "unreadable.json").write_text(json.dumps(names))

    identity = " ".join(path.name for path in copies)
    folder = cached("checks", identity, check, lambda folder: (folder / "unreadable.json").is_file())
    return set(json.loads((folder / "unreadable.json").read_text()))


def _is_framed(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        head = file.read(8)
        file.seek(-len(head), os.SEEK_END)
        tail = file.read(8)
    return any(head.startswith(start) and tail.endswith(end) for start, end in FRAMES.items())
