"""Hooks that build the training and test tables of MLE-bench competitions that have no such tables.

If a hook returns no test table, the sample submission gives the test rows.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.loading.importers.listing import open_table, side_files
from openmle_gym.tables.archives import locate
from openmle_gym.tables.io import TEXT, from_columns, with_column
from openmle_gym.task_config import TaskConfig

Tables = tuple[pa.Table, pa.Table | None]
BIRD_SPECIES = 19


def pets(folder: Path, config: TaskConfig) -> Tables:
    """Take the labels from file names such as cat.0.jpg and dog.0.jpg."""
    names = _names(folder, config)
    return from_columns({"file": names, "label": [int(name.startswith("dog")) for name in names]}), None


def whales(folder: Path, config: TaskConfig) -> Tables:
    """Take the order in time and the label from names such as 20090328_000000_002s3ms_TRAIN0_1.aif."""
    names = _names(folder, config)
    labels = [Path(name).stem.rpartition("_")[2] for name in names]
    return from_columns({"file": names, "order": range(len(names)), "probability": labels}), None


def pixels(folder: Path, config: TaskConfig) -> Tables:
    """A row for each pixel of each page, whose target is that pixel of the clean page.

    Only runs and task.toml files of release 0.1 use this. An array target is far cheaper.
    """
    from PIL import Image

    levels = pa.array(np.arange(256) / 255).cast(TEXT)
    pages = []
    for name in _names(folder, config):
        with Image.open(locate(folder, config.train) / name) as image:
            clean = np.asarray(image.convert("L"))
        rows, columns = (pa.array(axis.ravel() + 1).cast(TEXT) for axis in np.indices(clean.shape))
        page = pa.repeat(pa.scalar(Path(name).stem, TEXT), clean.size)
        pages.append(
            pa.table({"page": page, "row": rows, "column": columns, "value": levels.take(clean.ravel())})
        )
    ids = open_table(folder / str(config.sample))["id"]
    parts = pc.split_pattern(ids, "_")
    test = {name: pc.list_element(parts, place) for place, name in enumerate(("page", "row", "column"))}
    return pa.concat_tables(pages), pa.table({"id": ids, **test})


def birds(folder: Path, config: TaskConfig) -> Tables:
    """A row for each recording and species, from lines such as `7,2,11`, `8` (no bird) and `9,?` (test)."""
    labels = folder / config.train
    listed = open_table(labels.with_name("rec_id2filename.txt"))
    files = dict(zip(listed["rec_id"].to_pylist(), listed["filename"].to_pylist(), strict=True))
    lines = [line.strip().split(",") for line in labels.read_text().splitlines()[1:] if line.strip()]
    rows = [(recording, species, heard) for recording, *heard in lines for species in range(BIRD_SPECIES)]
    table = from_columns(
        {
            "Id": [int(recording) * 100 + species for recording, species, _ in rows],
            "rec_id": [recording for recording, _, _ in rows],
            "filename": [files.get(recording) for recording, _, _ in rows],
            "species": [species for _, species, _ in rows],
            "Probability": [
                None if "?" in heard else int(str(species) in heard) for _, species, heard in rows
            ],
        }
    )
    labelled = table["Probability"].is_valid()
    return table.filter(labelled), table.filter(pc.invert(labelled)).drop_columns("Probability")


def tokens(folder: Path, config: TaskConfig) -> Tables:
    """Make test ids from sentence and token, and renumber the test sentences, which also count from 0."""
    train, test = (open_table(folder / str(path)) for path in (config.train, config.test))
    ids = pc.binary_join_element_wise(test["sentence_id"], test["token_id"], pa.scalar("_", TEXT))
    first = pc.max(train["sentence_id"].cast(pa.int64())).as_py() + 1
    sentences = pc.add(test["sentence_id"].cast(pa.int64()), first).cast(TEXT)
    return train, with_column(with_column(test, "sentence_id", sentences), "id", ids)


def _names(folder: Path, config: TaskConfig) -> list[str]:
    if names := list(side_files(locate(folder, config.train))):
        return names
    raise InputError(f"{folder / config.train} holds no training files")


HOOKS: dict[str, Callable[[Path, TaskConfig], Tables]] = {
    hook.__name__: hook for hook in (pets, whales, pixels, birds, tokens)
}
