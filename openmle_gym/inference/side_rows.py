"""Extend the side tables with rows for the new rows' ids. An exported model carries this module."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.tables.aliases import Aliases, comparable
from openmle_gym.tables.column_names import listing, respell
from openmle_gym.tables.io import TEXT, read_table, to_csv, with_column
from openmle_gym.task import SideTable, Task

UNLIKELY = 0.01


@dataclass(frozen=True)
class SideRows:
    """What one side table needs for the new rows."""

    side: SideTable
    files: tuple[str, ...]
    fresh: pa.Table | None
    """Rows from the files of those names beside the new rows, with ids as the staged table has them."""
    ids: pa.Table
    """Each new row's id as the staged table has it ("known"), and as test.csv does ("staged")."""

    @property
    def note(self) -> str:
        if self.fresh is not None:
            found = pc.is_in(self.ids["known"], self.fresh[next(iter(self.side.keys))].combine_chunks())
            count = np.count_nonzero(found)
            return (
                f"{'' if count else 'Warning: '}{listing(self.files)} beside the new rows has rows for "
                f"{count:,} of their {len(self.ids):,} ids."
            )
        return (
            f"Using {self.side.name!r} as it was in training; "
            f"for more or later rows, put {self.files[-1]!r} beside the new rows."
        )

    def stage(self, folder: Path) -> None:
        """Append the new ids' rows to the staged side table. The training rows keep just what they had."""
        path, keys = folder / self.side.name, list(self.side.keys)
        old = respell(read_table(path), self.side.columns)
        source = self._updated(old)
        if not self.has_history(path):
            self.refuse_strangers(len(self.ids))
        added = []
        for key in keys:
            lacking = self.ids.filter(pc.invert(pc.is_in(self.ids["staged"], comparable(old[key]))))
            theirs = pa.table({"known": comparable(source[key]), "row": np.arange(len(source))})
            pairs = lacking.join(theirs, "known", join_type="inner").sort_by(
                [("staged", "ascending"), ("row", "ascending")]
            )
            added.append(with_column(source.take(pairs["row"]), key, pairs["staged"]))
        if any(map(len, added)):
            _replace(path, pa.concat_tables([old, *added]))

    def refresh(self, folder: Path) -> None:
        """Put the fresh rows into the staged side table, for fitted models, which get the `known` ids."""
        if self.fresh is not None:
            path = folder / self.side.name
            _replace(path, self._updated(respell(read_table(path), self.side.columns)))

    def has_history(self, path: Path) -> bool:
        """Whether there are fresh rows, or the side table at `path` has some of the ids."""
        if self.fresh is not None:
            return True
        key, status = next(iter(self.side.keys)), path.stat()
        known = _keys(path, self.side.columns, key, status.st_ino, status.st_mtime_ns)
        return bool(pc.is_in(known, self.ids["known"].combine_chunks()).true_count)

    def refuse_strangers(self, count: int) -> None:
        """Refuse `count` ids that are all unknown to a side table that covered the training rows.

        Programs would take these rows for ones with no history, and predict them all wrongly.
        """
        if (1 - (self.side.coverage or 0)) ** count < UNLIKELY:
            raise InputError(
                f"the side table {self.side.name!r} has nothing on these ids, though it had on the training "
                f"rows; put a {self.files[-1]!r} with their rows beside the new rows"
            )

    def _updated(self, old: pa.Table) -> pa.Table:
        if self.fresh is None:
            return old
        key = next(iter(self.side.keys))
        outdated = pc.is_in(comparable(old[key]), self.fresh[key].combine_chunks())
        return pa.concat_tables([self.fresh, old.filter(pc.invert(outdated))])


def side_rows(
    task: Task, aliases: Aliases, known: pa.Array, staged: pa.Array, folder: Path | None
) -> list[SideRows]:
    """Collect what each side table needs for the new rows, from files in `folder` if there are any.

    `known` and `staged` are the new rows' keys, as the side tables and as test.csv have them.
    """
    ids = pa.table({"known": known, "staged": staged.cast(TEXT)})
    ids = ids.group_by(ids.column_names).aggregate([])
    found = []
    for side in (side for side in task.side_tables if side.name in aliases.sources):
        names = aliases.sources[side.name]
        paths = [
            next((path for path in (folder / name, folder / Path(name).name) if path.is_file()), None)
            for name in names
            if folder
        ]
        tables = [_fresh(side, aliases, path) for path in paths if path]
        found.append(SideRows(side, names, pa.concat_tables(tables) if tables else None, ids))
    return found


@lru_cache(maxsize=16)
def _keys(path: Path, columns: tuple[str, ...], key: str, *version: int) -> pa.Array:
    """The distinct ids of a side table, read once for each version of its file."""
    return comparable(respell(read_table(path), columns)[key]).unique()


def _replace(path: Path, table: pa.Table) -> None:
    path.unlink()  # It may be a link to a file that must not change.
    with path.open("wb") as file:
        to_csv(table, file)
    path.chmod(0o644)


def _fresh(side: SideTable, aliases: Aliases, path: Path) -> pa.Table:
    table = respell(read_table(path), side.columns)
    if missing := [name for name in side.columns if name not in table.column_names]:
        raise InputError(f"{path} lacks {listing(missing, 30)}, which the side table had in training")
    for key in side.keys:
        table = with_column(table, key, aliases.of_key(table[key]))
    return table.select(side.columns)
