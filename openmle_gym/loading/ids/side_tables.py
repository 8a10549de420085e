"""Find the side tables that are keyed by the rows' ids, and detect those that hold labels."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.loading import leaks
from openmle_gym.loading.ids.id_column import ID_NAME, id_name, whole_column
from openmle_gym.loading.importers.listing import is_table, open_table
from openmle_gym.loading.targets import target_names
from openmle_gym.tables import parsing
from openmle_gym.tables.aliases import comparable
from openmle_gym.tables.column_names import match, normalized
from openmle_gym.task_config import RawTask

MAX_BYTES = 2 << 30
MAX_TABLES = 50
"""With more files than this, they are taken for the rows' own files and not for side tables."""
ANY_TABLES_ID = ("id", "key", "index", "rowid", "rownames", "unnamed:0")
"""Generic id names, which two tables may share without joining on them."""


@dataclass(frozen=True)
class Key:
    """A column that names the rows. `values` cover the labelled rows and then the test rows."""

    name: str
    values: pa.Array

    def among(self, ids: pa.Array) -> np.ndarray:
        """For each row, whether its key is one of `ids`."""
        return np.asarray(pc.is_in(self.values, ids, skip_nulls=True))


@dataclass(frozen=True)
class Extras:
    """The extra files that are tables. `keyed` has, for those that join on `key`, their columns of ids."""

    tables: dict[str, pa.Table] = field(default_factory=dict)
    key: Key | None = None
    keyed: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def first_cells(self, rows: int) -> list[pa.Array]:
        """Return each labelled row's first match in each table, to tell apart rows with equal features."""
        found = []
        for name, keys in self.keyed.items():
            assert self.key
            table = self.tables[name]
            firsts = pc.index_in(self.key.values[:rows], comparable(table[keys[0]]))
            found += [
                column.combine_chunks() for column in table.drop_columns(list(keys)).take(firsts).columns
            ]
        return found


def read_extras(raw: RawTask, id: str | None) -> Extras:
    """Read the extra files that are tables, and find the key that joins them to the rows."""
    config = raw.config
    if config.reading_version == 1 or not config.extras:
        return Extras()
    return _keyed(raw, id, _read_tables(raw, config.extras))


def _read_tables(raw: RawTask, names: Iterable[str]) -> dict[str, pa.Table]:
    """Those of the files in the task's folder that can be read as tables."""
    paths = {name: raw.folder / name for name in names if is_table(raw.folder / name)}
    tables = {}
    for name, path in paths.items() if len(paths) <= MAX_TABLES else ():
        with suppress(InputError):
            if path.stat().st_size <= MAX_BYTES:
                tables[name] = open_table(path)
    return tables


def _keyed(raw: RawTask, id: str | None, tables: dict[str, pa.Table]) -> Extras:
    """Find the key and the tables that have it. It is the id, or else another unique id-like column."""
    train, first = raw.train, None
    kept = (name for name in train.column_names if not match(name, raw.config.drop))
    others = (n for n in kept if ID_NAME.fullmatch(n) and len(train[n].unique()) == len(train))
    for name in dict.fromkeys(filter(None, (id, *others))):
        if (values := whole_column(raw, name)) is not None:
            key = Key(name, comparable(values))
            found = {file: _key_columns(table, key, train.column_names) for file, table in tables.items()}
            if any(found.values()):
                return Extras(tables, key, {file: names for file, names in found.items() if names})
            first = first or key
    return Extras(tables, first)


def joinable_tables(raw: RawTask, names: Sequence[str]) -> list[str]:
    """Choose, of tables that the user did not name, those keyed by the rows' ids or joining such a table."""
    used = set(map(Path.resolve, raw.originals))  # such as the answers, under a name of the user's
    names = [name for name in names if (raw.folder / name).resolve() not in used]
    if not (tables := _read_tables(raw, names)):
        return []
    targets = target_names(raw)
    outputs = [*targets, *(() if raw.sample is None else raw.sample.column_names[1:])]
    tables = {name: table for name, table in tables.items() if not _named(table, outputs)}
    keyed = _keyed(raw, id_name(raw, targets), tables).keyed
    return [
        name
        for name, table in tables.items()
        if name in keyed
        or (
            not _named(table, raw.train.column_names)
            and any(shared_ids(table.column_names, tables[other].column_names) for other in keyed)
        )
    ]


def shared_ids(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return the id columns that two tables share, except generic names such as `id`."""
    return [n for n in names if n in others and ID_NAME.fullmatch(n) and normalized(n) not in ANY_TABLES_ID]


def check_leaks(
    dataset: Dataset, raw: RawTask, key: Key, table: pa.Table, column: str
) -> tuple[str | None, list[str]]:
    """Check a table keyed by `column` for leaks.

    Returns the reason to withhold it, if there is one, and its columns that leak the target.
    """
    rows, theirs, targets = dataset.task.rows, comparable(table[column]), target_names(raw)
    trained, tested = np.split(key.among(theirs), [rows])
    if len(theirs.unique()) == len(theirs) and (named := _named(table, targets)):
        return f"holds the labels in {named[0]!r}", []
    expected = trained.mean() * len(tested)
    if not trained.any() or (expected >= 3 and tested.sum() < expected / 10):
        # What is known only of labelled rows would be known of a fold's held-out rows too.
        return f"says next to nothing of the {'test' if trained.any() else 'training'} rows", []
    if leaks.leaking_columns(dataset, {column: pa.array(trained)}):
        return "lists the rows of one class", []
    judged = np.zeros(rows, bool)
    judged[leaks.sample(dataset, trained)] = True
    kept = pc.is_in(theirs, key.values[:rows].filter(judged))
    names = [name for name in table.column_names if name != column]
    facts = [_typed(table[name].filter(kept)) for name in names]
    ends = pa.table([theirs.filter(kept), *facts], ["id", *map(str, range(len(names)))]).group_by("id")
    ends = ends.aggregate([(str(number), end) for number in range(len(names)) for end in ("min", "max")])
    ends = ends.take(pc.index_in(key.values[:rows], ends["id"].combine_chunks()))
    lows, highs = (
        {name: ends[f"{number}_{end}"].combine_chunks() for number, name in enumerate(names)}
        for end in ("min", "max")
    )
    leaking = {name for each in (lows, highs) for name in leaks.leaking_columns(dataset, each, among=judged)}
    target_values = [_typed(raw.train[name].filter(judged)) for name in targets[: leaks.MAX_TARGETS]]
    for name in (name for name in names if lows[name].equals(highs[name])):
        values = lows[name].filter(judged)
        renamed = name in leaking and len(values.unique()) <= len(dataset.task.classes)
        if renamed or any(_is_copy(values, y_true) for y_true in target_values):
            return f"holds the labels in {name!r}", []
    return None, [name for name in names if name in leaking]


def _named(table: pa.Table, names: Sequence[str]) -> list[str]:
    """Its columns that have one of these names."""
    wanted = set(map(normalized, names))
    return [name for name in table.column_names if normalized(name) in wanted]


def _key_columns(table: pa.Table, key: Key, known: Sequence[str]) -> tuple[str, ...]:
    """Find the table's columns that hold the key's ids.

    Text ids are recognised by their values. Numbers agree by chance, so the column's name must fit too.
    """
    ids, named = key.values.drop_null().unique(), match(key.name, table.column_names)
    if pc.is_in(pa.array(table.column_names, ids.type), ids).true_count:  # It has no header, or is a matrix.
        return ()
    numeric, others = parsing.plain_numbers(ids) is not None, set(_named(table, known)) - {named}
    found = {}
    for name in table.column_names:
        if name in others or (numeric and name != named and (others or not ID_NAME.fullmatch(name))):
            continue
        theirs = comparable(table[name].unique()).drop_null().unique()
        if not (shared := pc.is_in(theirs, ids).true_count):
            continue
        inside, covered = shared / len(theirs), shared / len(ids)
        if name != named:
            fits = inside >= 0.9 and covered >= 0.5 if numeric else max(inside, covered) >= 0.5
        elif numeric and normalized(name) in ANY_TABLES_ID:
            fits = inside >= 0.5 and (covered >= 0.25 or len(theirs) < len(table))
        else:
            fits = True
        if fits:
            # Among events, a column that repeats is likelier the owner's id than one that counts them.
            found[name] = (
                name == named and normalized(name) not in ANY_TABLES_ID,
                len(theirs) < len(table),
                covered,
            )
    return tuple(sorted(found, key=found.__getitem__, reverse=True)[: 1 if numeric else None])


def _typed(column: pa.ChunkedArray) -> pa.Array:
    text = parsing.trimmed(column)
    numbers = parsing.plain_numbers(parsing.without(text, parsing.MISSING))
    return (
        text
        if numbers is None or numbers.null_count == len(numbers)
        else numbers.cast(pa.float64(), safe=False)
    )


def _is_copy(values: pa.Array, y_true: pa.Array) -> bool:
    """Whether the values equal the labels wherever they are not missing."""
    values, y_true = values.drop_null(), y_true.filter(values.is_valid())
    return bool(len(values) >= 10 and len(y_true.unique()) > 1 and values.equals(y_true))
