"""Copy side files into the cache, named by content, so that no name, date or order leaks a label."""

import hashlib
import json
import os
import random
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.loading import unreadable_files
from openmle_gym.source import Source
from openmle_gym.tables.archives import cached, locate
from openmle_gym.tables.column_names import find, match
from openmle_gym.tables.io import TEXT, with_column
from openmle_gym.tables.parsing import trimmed
from openmle_gym.tables.unpacking import check_room
from openmle_gym.task import ColumnType
from openmle_gym.task_config import FileColumn, RawTask

TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(
        [".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"], "image"
    ),
    **dict.fromkeys([".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff", ".m4a"], "audio"),
    **dict.fromkeys([".dcm", ".npy", ".npz", ".mp4", ".xyz"], "file"),
    ".txt": "text",
}
RESERVED = {"train.csv", "test.csv", "sample_submission.csv", "description.md", "train", "test"}


class SideFileCopies(dict[str, Path]):
    """The copy of each side file, by name, and where the originals are."""

    def __init__(self, source: Source, patterns: Mapping[str, FileColumn]) -> None:
        self.source, self.patterns = source, patterns


def suffix(path: str) -> str:
    return "." + path.rpartition(".")[2].lower()


def column_type(paths: Sequence[str]) -> ColumnType:
    types = Counter[ColumnType](TYPES.get(suffix(path), "file") for path in paths)
    return types.most_common(1)[0][0] if types else "file"


def holds_arrays(paths: Sequence[str]) -> bool:
    """Whether there are paths, and all are those of images or .npy files."""
    return bool(paths) and all(TYPES.get(end) == "image" or end == ".npy" for end in map(suffix, paths))


def attach(raw: RawTask, source: Source) -> RawTask:
    """Copy the side files, and fill each file column with the copies' names or, for text files, the text."""
    config = raw.config
    files, notes = SideFileCopies(source, config.files), []
    tables = {"train": raw.train, **({} if raw.test is None else {"test": raw.test})}
    filled, stored = dict(tables), {}
    for name, column in config.files.items():
        is_label = name in config.training_only or (config.kind == "array" and name in config.target)
        parts = ["train"] if is_label else list(tables)
        patterns = {"train": column.train, "test": column.test or column.train}
        paths = {part: paths_by_pattern(raw.folder, patterns[part], tables[part]) for part in parts}
        distinct = pa.concat_arrays(list(paths.values())).unique().drop_null()
        originals = distinct.to_pylist()
        try:
            if (kind := column_type(originals)) == "text":
                cells = [Path(path).read_text("utf-8-sig", errors="replace") for path in originals]
            else:
                folder, cells = _store(originals)
                files |= {cell: folder / cell for cell in cells}
                if (kind == "image" or kind == "audio") and not any(match(d, [name]) for d in config.drop):
                    copies = dict(zip(originals, map(files.__getitem__, cells), strict=True))
                    test_paths = paths["test"].to_pylist() if "test" in paths else []
                    notes += unreadable_files.notes(raw, name, kind, copies, test_paths)
                stored[name] = column
        except OSError as error:
            raise InputError(f"column {name!r}: {error.filename}: {error.strerror}") from error
        for part, each in paths.items():
            filled[part] = with_column(
                filled[part], name, pa.array(cells, TEXT).take(pc.index_in(each, distinct))
            )
    extras = _extras(raw)
    if extras:
        folder, names = _store([str(path) for path in extras.values()])
        files |= {name: folder / copy for name, copy in zip(extras, names, strict=True)}
    config = config.model_copy(update={"files": stored, "extras": tuple(extras)})
    return replace(
        raw,
        config=config,
        train=filled["train"],
        test=filled.get("test"),
        files=files,
        notes=(*raw.notes, *notes),
    )


def paths_by_pattern(folder: Path, pattern: str, table: pa.Table) -> pa.Array:
    """Fill in a file pattern for each row of the table."""
    fixed, _, _ = pattern.partition("{")[0].rpartition("/")
    base = locate(folder, f"{fixed}/_").parent if fixed else folder
    texts = re.split(r"\{(.+?)\}", pattern.removeprefix(f"{fixed}/"))
    if len(texts) == 1:
        raise InputError(f"the file pattern {pattern!r} must name a column, as in images/{{id}}.jpg")
    pieces = [pa.scalar(text, TEXT) for text in texts]
    pieces[1::2] = [trimmed(table[find(name, table.column_names, "file column")]) for name in texts[1::2]]
    relative = pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT)).dictionary_encode()
    paths = [os.path.join(base, path) for path in relative.dictionary.to_pylist()]  # noqa: PTH118
    for path in relative.dictionary.to_pylist():
        if suffix(path) not in TYPES:
            check_inside(f"{fixed}/{path}" if fixed else path)
    return pa.array(paths, TEXT).take(relative.indices)


def check_inside(path: str) -> None:
    """Refuse a path outside the task's folder.

    A downloaded task must not hand programs, and so a language model, just any file of the user's.
    """
    if path.startswith("/") or ".." in path.split("/"):
        raise InputError(f"{path!r} lies outside the task's folder; move it inside")


def _extras(raw: RawTask) -> dict[str, Path]:
    extras: dict[str, Path] = {}
    for pattern in raw.config.extras:
        check_inside(pattern)
        found = [path for path in sorted(raw.folder.glob(pattern)) if path.is_file()]
        if not found:
            raise InputError(f"extras: {raw.folder} has no file that matches {pattern!r}")
        extras |= {path.relative_to(raw.folder).as_posix(): path for path in found}
    if taken := [name for name in extras if name.partition("/")[0] in RESERVED]:
        raise InputError(
            f"extras: {taken[0]!r} would take the place of the files that programs get; rename it"
        )
    return extras


def _store(paths: Sequence[str]) -> tuple[Path, list[str]]:
    """Make read-only copies in the cache. Return their folder, and the name of each path's copy."""
    stats = [os.stat(path) for path in paths]  # noqa: PTH116

    def fill(folder: Path) -> None:
        check_room(folder, sum(stat.st_size for stat in stats), f"a copy of {len(paths):,} files")
        names = [""] * len(paths)

        def copy(numbers: Sequence[int]) -> None:
            for number in numbers:
                names[number] = _copy(Path(paths[number]), folder / f"{number}.partial")

        # Inodes and file times follow the order of copying, and the originals may be in order of class.
        order = random.sample(range(len(paths)), len(paths))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(copy, (order[start : start + 64] for start in range(0, len(order), 64))))
        (folder / "names.json").write_text(json.dumps(names))

    identity = json.dumps([paths, [(stat.st_size, stat.st_mtime_ns, stat.st_ino) for stat in stats]])
    folder = cached("files", identity, fill, _is_whole)
    return folder, json.loads((folder / "names.json").read_text())


def _is_whole(folder: Path) -> bool:
    try:
        return set(json.loads((folder / "names.json").read_text())) <= set(os.listdir(folder))  # noqa: PTH208
    except FileNotFoundError:
        return False


def _copy(original: Path, partial: Path) -> str:
    shutil.copyfile(original, partial)
    with partial.open("rb") as file:
        name = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    name += original.suffix.lower() if original.suffix[1:].isalnum() else ""
    partial.chmod(0o444)
    partial.replace(partial.with_name(name))
    return name
