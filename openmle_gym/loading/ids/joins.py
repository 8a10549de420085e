"""Pass side tables on to programs so that they still join, with aliases for the ids where possible."""

import copy
import hashlib
import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.loading.features import with_categories
from openmle_gym.loading.ids import side_tables
from openmle_gym.loading.ids.id_column import as_staged, free_name, names_rows, whole_column
from openmle_gym.loading.ids.side_tables import Extras, Key
from openmle_gym.loading.leaks import leaking_columns
from openmle_gym.loading.side_files import RESERVED
from openmle_gym.tables import column_types, parsing
from openmle_gym.tables.aliases import Aliases, comparable
from openmle_gym.tables.archives import cached
from openmle_gym.tables.column_names import listing, match
from openmle_gym.tables.io import to_csv, with_column
from openmle_gym.task import SideTable
from openmle_gym.task_config import RawTask

PART = re.compile(r"(?i)[-_ ]?(?<![a-z])(train|test)(ing)?(?![a-z])[-_ ]?")
SOUGHT_IDS = 10


@dataclass(frozen=True)
class KeyedTable:
    """A side table and its columns of ids. It may be two files: one for training rows, one for test rows."""

    files: tuple[str, ...]
    table: pa.Table
    keys: tuple[str, ...]
    leaking: Sequence[str] = ()
    """Its columns that leak the target."""


def with_side_tables(dataset: Dataset, raw: RawTask, id: str | None, extras: Extras) -> Dataset:
    """Add the side tables to a dataset, and withhold those that hold labels.

    Ids become aliases, unless a feature repeats the real ones or other files need them.
    """
    tables, key, found = extras.tables, extras.key, extras.keyed
    if key is None:
        return _described(dataset, raw, tables)
    passed, notes, withheld = [], [], set[str]()
    for side in _paired(key, tables, found):
        cause, leaking = side_tables.check_leaks(dataset, raw, key, side.table, side.keys[0])
        if cause:
            notes.append(f"Withheld {listing(side.files)}, which {cause}.")
            withheld.update(side.files)
        else:
            passed.append(replace(side, leaking=leaking))
    dataset = _with_extras(_noted(dataset, *notes), withheld, {})
    dataset = replace(dataset, hidden=(*dataset.hidden, *((raw.folder / n).resolve() for n in found)))
    rest = {name: table for name, table in tables.items() if name not in found}
    opaque = [name for name in dataset.extras if name not in tables]
    holder = _holder(dataset, raw, key)
    by_name = _name_ids(key, [name for name in dataset.extras if name not in found])
    mentioned = by_name or _hold_ids(key, [dataset.files[name] for name in opaque])
    if holder and (passed or mentioned):
        dataset = _with_own_ids(dataset, key, id, holder, passed)
    elif mentioned and not leaking_columns(dataset, {key.name: _in_order(key.values)}):
        dataset = _with_own_ids(dataset, key, id, None, passed)
    else:
        dataset = _with_aliases(dataset, key, id, passed) if passed else dataset
        if (opaque or mentioned) and not holder:
            dataset = _noted(
                dataset,
                f"Programs do not get the real {key.name!r}, so any ids in {listing(opaque or rest, 3)} "
                "will not match; to keep them, repeat the id in a column of another name.",
            )
    return _described(dataset, raw, {} if by_name else rest)


def _paired(key: Key, tables: dict[str, pa.Table], found: dict[str, tuple[str, ...]]) -> list[KeyedTable]:
    """Merge train_x.csv and test_x.csv into one table, since a fold's held-out rows are training rows."""
    distinct, pairs = len(key.values.unique()) == len(key.values), defaultdict(list)
    for name in found:
        pairs[PART.sub("", name) if distinct else name, tuple(tables[name].column_names)].append(name)
    return [
        KeyedTable(tuple(names), pa.concat_tables(tables[name] for name in names), found[names[0]])
        for names in pairs.values()
    ]


def _holder(dataset: Dataset, raw: RawTask, key: Key) -> str | None:
    """Find a feature that has the real ids anyway: a copy of them, or the key itself if it is a time."""
    distinct = pc.count_distinct(key.values[: dataset.task.rows]).as_py()
    for name in (column.name for column in dataset.task.columns if column.distinct == distinct):
        if (values := whole_column(raw, name)) is not None and comparable(values).equals(key.values):
            return name
    return None


def _name_ids(key: Key, names: Sequence[str]) -> bool:
    """Whether files are named for the rows."""
    steps = {step.partition(".")[0] for name in names for step in name.split("/")}
    return bool(key.among(pa.array(steps, key.values.type)).mean() >= 0.5)


def _hold_ids(key: Key, paths: Sequence[Path]) -> bool:
    """Whether a file holds the ids as text. Short ones and numbers would be found in any."""
    ids = key.values.drop_null()[:SOUGHT_IDS]
    if parsing.plain_numbers(ids) is not None or pc.min(pc.binary_length(ids)).as_py() < 4:
        return False
    for path in (path for path in paths[: side_tables.MAX_TABLES] if path.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if sum(data.find(id.encode()) >= 0 for id in ids.to_pylist()) >= len(ids) / 2:
                return True
    return False


def _in_order(ids: pa.Array) -> pa.Array:
    return ids if (numbers := parsing.plain_numbers(ids)) is None else numbers


def _with_own_ids(
    dataset: Dataset, key: Key, id: str | None, holder: str | None, passed: Sequence[KeyedTable]
) -> Dataset:
    """Pass the side tables on unchanged, and give programs the real ids to join them by."""
    if holder and (key.name != id or holder == id or as_staged(key.values) is None):
        joins = holder
    else:
        commas = {name for side in passed for name in side.files if _has_commas(name, dataset.files[name])}
        update = {"key": key.name, "key_aliased": False, "sources": {n: (n,) for n in sorted(commas)}}
        dataset, joins = _with_key(dataset, key, id, dataset.aliases.model_copy(update=update)), key.name
        why = f"{holder!r} repeats them" if holder else "the extra files name them"
        dataset = _noted(dataset, f"Programs get the real ids in {key.name!r}, since {why}.")
    for side in passed:
        for name in side.files:
            dataset = _with_table(dataset, name, side, key, joins)
    return dataset


def _with_aliases(dataset: Dataset, key: Key, id: str | None, passed: Sequence[KeyedTable]) -> Dataset:
    """Pass the side tables on with aliases in place of the ids."""
    sources = {}
    for side in passed:
        counters = [
            name
            for name in side.leaking
            if names_rows(
                name,
                column_types.Cleaned(_in_order(parsing.trimmed(side.table[name])), "number"),
                len(side.table),
            )
        ]
        if counters:
            note = f"Left out {listing(counters)} of {listing(side.files)}, a count that tells the target."
            leaking = [name for name in side.leaking if name not in counters]
            dataset, side = (
                _noted(dataset, note),
                replace(side, table=side.table.drop_columns(counters), leaking=leaking),
            )
        name = _csv_name(side.files, {*RESERVED, *dataset.extras} - set(side.files))
        dataset = _with_extras(dataset, set(side.files), {name: _rewritten(dataset, side)})
        dataset, sources[name] = _with_table(dataset, name, side, key, key.name), side.files
    aliases = dataset.aliases.model_copy(update={"key": key.name, "sources": sources})
    note = (
        f"Programs get aliases for the ids in {key.name!r}, alike in every table, so that none tells a label."
    )
    return _noted(_with_key(dataset, key, id, aliases), note)


def _with_key(dataset: Dataset, key: Key, id: str | None, aliases: Aliases) -> Dataset:
    """Make the key the staged rows' id if it can be, and otherwise a feature."""
    values, task = aliases.of_key(key.values), dataset.task
    ids = as_staged(values) if key.name == id == task.id else None
    if ids is None and key.name == task.id:
        task = task.model_copy(update={"id": free_name(f"row_{task.id}", {*dataset.features, *task.targets})})
    dataset = replace(dataset, task=task, aliases=aliases, ids=dataset.ids if ids is None else ids)
    if ids is not None and dataset.features:
        return dataset
    return with_categories(dataset, {key.name: values if ids is None else ids})


def _rewritten(dataset: Dataset, side: KeyedTable) -> Path:
    """Write the aliased table to the cache, sorted by alias, since the ids' order may leak a label.

    The rows of one id keep their order.
    """
    originals = [dataset.files[name].name for name in side.files]
    identity = f"{originals} {side.keys} {side.table.column_names} {dataset.aliases.salt}"
    name = hashlib.sha256(identity.encode()).hexdigest()[:20] + ".csv"

    def fill(folder: Path) -> None:
        table = side.table
        for column in side.keys:
            table = with_column(table, column, dataset.aliases.of(table[column]))
        with (folder / name).open("wb") as file:
            to_csv(table.take(pc.sort_indices(table[side.keys[0]])), file)
        (folder / name).chmod(0o444)

    return cached("files", identity, fill, lambda folder: (folder / name).is_file()) / name


def _csv_name(files: Sequence[str], taken: set[str]) -> str:
    path = PurePosixPath(files[0] if len(files) == 1 else PART.sub("", files[0]).lstrip("/"))
    name = str(path.with_name(f"{path.name.partition('.')[0]}.csv"))
    return f"{files[0]}.csv" if name in taken or path.name.startswith(".") else name


def _has_commas(name: str, path: Path) -> bool:
    with path.open("rb") as file:
        return name.endswith(".csv") and b"," in file.readline(1 << 20)


def _with_table(dataset: Dataset, name: str, side: KeyedTable, key: Key, joins: str) -> Dataset:
    theirs = comparable(side.table[side.keys[0]])
    table = SideTable(
        name=name,
        columns=tuple(side.table.column_names),
        keys=dict.fromkeys(side.keys, joins),
        repeats=len(theirs.unique()) < len(theirs),
        coverage=float(key.among(theirs).mean()),
    )
    notes = [f"Programs get the side table {name!r}, which joins on {joins!r}."]
    if side.leaking:
        notes.append(
            f"Warning: {listing(side.leaking)} in {name!r} alone gives the target away. "
            "If it is not known when you predict, remove it from that table."
        )
    return _noted(_listed(dataset, table), *notes)


def _described(dataset: Dataset, raw: RawTask, tables: dict[str, pa.Table]) -> Dataset:
    """Describe to programs the tables that join on a feature, or on an id of another side table."""
    keyed = dataset.task.side_tables
    features = [name for name in dataset.features if name in raw.train.column_names]
    for name, table in tables.items():
        if named := [column for column in table.column_names if match(column, dataset.task.targets)]:
            note = f"Warning: {name!r} has a column {named[0]!r}; if those are the labels, leave it out."
            dataset = _noted(dataset, note)
        alike = {column: ours for column in table.column_names if (ours := match(column, features))}
        links = {"train.csv": {c: ours for c, ours in alike.items() if _meet(table[c], raw.train[ours])}}
        for other in keyed:
            links[other.name] = {c: c for c in side_tables.shared_ids(table.column_names, other.columns)}
        if joins := next((other for other, keys in links.items() if keys), None):
            repeats = len(table.group_by(list(links[joins])).aggregate([])) < len(table)
            side = SideTable(
                name=name, columns=tuple(table.column_names), keys=links[joins], joins=joins, repeats=repeats
            )
            note = f"Programs get the side table {name!r}, which joins on {listing(side.keys)}."
            dataset = _noted(_listed(dataset, side), note)
    return dataset


def _meet(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    return bool(pc.is_in(comparable(one.unique()), comparable(other.unique()), skip_nulls=True).true_count)


def _listed(dataset: Dataset, table: SideTable) -> Dataset:
    task = dataset.task
    return replace(dataset, task=task.model_copy(update={"side_tables": (*task.side_tables, table)}))


def _with_extras(dataset: Dataset, gone: set[str], added: dict[str, Path]) -> Dataset:
    files = cast("dict[str, Path]", copy.copy(dataset.files))  # It may know where its originals are.
    for name in gone:
        del files[name]
    files.update(added)
    return replace(dataset, files=files, extras=(*(n for n in dataset.extras if n not in gone), *added))


def _noted(dataset: Dataset, *notes: str) -> Dataset:
    return replace(dataset, notes=(*dataset.notes, *notes))
