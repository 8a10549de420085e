"""Replay one fold of the search, with new rows added to those that it predicts.

A program earned its score on this kind of query, so the replay is a reference to check a refit against. An
exported model carries a copy of this module.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from openmle_gym.inference.new_rows import NewRows
from openmle_gym.predictions.arrays import Predictions, pack, unpack
from openmle_gym.tables.io import TEXT, to_csv


@dataclass(frozen=True)
class FoldReplay:
    """One fold's rows, and the labels of its held-out rows (`answers`).

    Rows are numbered as in the train.csv of all labelled rows.
    """

    train: NDArray[np.int64]
    held_out: NDArray[np.int64]
    answers: Predictions
    forward: bool
    """Whether the held-out rows come later in time. They are then in order."""

    def save(self, path: Path) -> None:
        answers = np.frombuffer(pack(self.answers), np.uint8)
        np.savez_compressed(
            path, train=self.train, held_out=self.held_out, answers=answers, forward=self.forward
        )

    @classmethod
    def load(cls, path: Path) -> "FoldReplay":
        with np.load(path) as saved:
            return cls(
                saved["train"], saved["held_out"], unpack(saved["answers"].tobytes()), bool(saved["forward"])
            )

    def stage(self, rows: NewRows, inputs: Path) -> tuple[pa.Array, NDArray[np.int64]]:
        """Turn a folder with all labelled rows and the new ones into the fold's.

        Returns the ids of its test.csv, which begins with the new rows, and the place of each held-out row.
        """
        id = rows.schema.task.id
        train, test, sample = (
            _read(inputs / f"{name}.csv") for name in ("train", "test", "sample_submission")
        )
        held = train.take(self.held_out).select(test.column_names)
        added = held.filter(pc.invert(pc.is_in(held[id], test[id])))  # New rows may be labelled ones.
        for name in rows.schema.files:
            added = added.set_column(
                added.column_names.index(name), name, _as_test_files(added[name], inputs)
            )
        test = pa.concat_tables([test, added])
        sample = sample.take(np.zeros(len(test), np.int64)).set_column(0, id, test[id])
        for name, table in {
            "train": train.take(self.train),
            "test": test,
            "sample_submission": sample,
        }.items():
            with (inputs / f"{name}.csv").open("wb") as file:
                to_csv(table, file)
        ids = test[id].combine_chunks()
        return ids.cast(rows.table[id].type), np.asarray(pc.index_in(held[id], ids), np.int64)


def _read(path: Path) -> pa.Table:
    """Read a staged CSV file with every cell as text, so that it is written back unchanged."""
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    reading = pyarrow.csv.ReadOptions(block_size=16 << 20)
    with pyarrow.csv.open_csv(path, reading, parsing) as head:
        types = dict.fromkeys(head.schema.names, TEXT)
    converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    return pyarrow.csv.read_csv(path, reading, parsing, converting)


def _as_test_files(paths: pa.ChunkedArray, inputs: Path) -> pa.ChunkedArray:
    for path in paths.unique().drop_null().to_pylist():
        copy = shutil.copyfile(inputs / path, inputs / "test" / Path(path).name)
        copy.chmod(0o644)
    return pc.replace_substring_regex(paths, "^train/", "test/")
