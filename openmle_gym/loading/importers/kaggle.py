"""Import a Kaggle download, or any folder with a training table. Tables are recognised by their names."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.loading.ids.side_tables import joinable_tables
from openmle_gym.loading.importers import declared
from openmle_gym.loading.importers.listing import entries, is_table, open_table
from openmle_gym.loading.importers.matching import find_files
from openmle_gym.source import Source
from openmle_gym.tables.column_names import listing, match, respell
from openmle_gym.tables.parsing import trimmed
from openmle_gym.task_config import RawTask, TaskConfig

ROLES = {
    "sample": (r".*sample.*submi.*|.*submi.*(sample|format|example).*", r".*submission.*"),
    "answers": (r"(test_)?(answers?|solutions?)|test_labels",),
    "test": (r"test(ing)?_?(set|data|values|features)?", r"(.*_)?test(_.*)?"),
    "train": (r"train(ing)?_?(set|data|values|features)?", r"(train_)?labels?", r"(.*_)?train(_.*)?"),
}
"""For each table, patterns for its file's name: the first that matches any file decides."""
MAX_LOOKUP_BYTES = 256 << 20


def read_table_task(path: Path, config: TaskConfig, source: Source) -> RawTask:
    """Import a single table, with any side files that its cells name."""
    return find_files(declared.read(path.parent, config, source), by_id=False)


def read(
    folder: Path, source: Source, name: str, metric: str | None = None, answers: Path | None = None
) -> RawTask | None:
    """Import a folder; None if it has no training table. `metric` is the competition's, if known."""
    raw = gather(folder, source, name, answers)
    if raw is None or raw.config.metric:
        return raw
    if metric is None and raw.sample is not None:
        raise InputError(
            f"{name} does not say how it is scored; give --metric, such as auc, accuracy or rmse"
        )
    return replace(raw, config=raw.config.model_copy(update={"metric": metric}))


def gather(folder: Path, source: Source, name: str, answers: Path | None = None) -> RawTask | None:
    """Read the folder's tables and find its side files, without requiring a metric."""
    found, others = tables(folder)
    if "train" not in found:
        if len(others) != 1 or not source.target:
            return None
        found["train"] = others.pop().name
    found |= {"answers": str(answers)} if answers else {}
    config = declared.described(folder, TaskConfig.model_validate(found), name)
    raw, rest = _with_others(declared.read(folder, config, source), others)
    raw = _with_keyed(find_files(raw, by_id=True), rest)
    return replace(raw, originals=(folder, *raw.originals))


def tables(folder: Path) -> tuple[dict[str, str], list[Path]]:
    """Sort the folder's tables into those that have a role, by role, and the rest."""
    rest = [path for path in entries(folder) if is_table(path) and path.name not in declared.DESCRIPTIONS]
    found = {}
    for role, patterns in ROLES.items():
        for pattern in patterns:
            named = [path for path in rest if re.fullmatch(pattern, _stem(path))]
            if len(set(map(_stem, named))) > 1:
                raise InputError(
                    f"any of {listing(path.name for path in named)} could be the {role} table; "
                    "name the training table itself, with --test and --sample, or write a task.toml"
                )
            if named:
                found[role] = min(named, key=lambda path: len(path.name)).name
                rest = [path for path in rest if path not in named]
                break
    return found, rest


def _stem(path: Path) -> str:
    return re.sub(r"[- ]|(?<=[a-z])(?=[A-Z\d])", "_", path.name.partition(".")[0]).lower()


def _with_others(raw: RawTask, others: list[Path]) -> tuple[RawTask, list[str]]:
    """Join labels that are in a table of their own, and pass look-up tables on. Also return the rest."""
    extras, rest = [], []
    for path in others:
        table = _peek(path, raw.train)
        if table is not None and (train := _with_labels(raw, table)) is not None:
            raw = replace(raw, train=train)
        elif table is not None and _is_lookup(raw, table):
            extras.append(path.name)
        else:
            rest.append(path.name)
    return _with_extras(raw, extras), rest


def _with_keyed(raw: RawTask, names: list[str]) -> RawTask:
    """Tables keyed by the rows' ids are passed on, and the rest are withheld."""
    keyed = joinable_tables(raw, names) if raw.config.reading_version > 1 else []
    if withheld := [name for name in names if name not in keyed]:
        note = (
            f"Withheld {listing(withheld)}, which may repeat labels; `extras` in a task.toml passes files on."
        )
        raw = replace(raw, notes=(*raw.notes, note))
    return _with_extras(raw, keyed)


def _with_extras(raw: RawTask, names: list[str]) -> RawTask:
    extras = (*raw.config.extras, *names)
    return replace(raw, config=raw.config.model_copy(update={"extras": extras}))


def _peek(path: Path, train: pa.Table) -> pa.Table | None:
    try:
        return (
            respell(open_table(path), train.column_names) if path.stat().st_size < MAX_LOOKUP_BYTES else None
        )
    except InputError:
        return None


def _with_labels(raw: RawTask, table: pa.Table) -> pa.Table | None:
    train, (id, *names) = raw.train, table.column_names
    asked = raw.config.target or (() if raw.sample is None else raw.sample.column_names[1:])
    if not asked or any(match(name, train.column_names) or not match(name, names) for name in asked):
        return None
    if id not in train.column_names or len(table[id].unique()) < len(table):
        return None
    rows = pc.index_in(trimmed(train[id]), trimmed(table[id]))
    if rows.null_count > len(rows) / 2:
        return None
    for name in asked:
        train = train.append_column(name, table[match(name, names)].take(rows))
    return train


def _is_lookup(raw: RawTask, table: pa.Table) -> bool:
    """Whether the table describes some feature's values, with too few rows to describe single examples."""
    if raw.test is None:
        return False
    shared = set(table.column_names) & set(raw.train.column_names)
    features = set(raw.test.column_names) - set(raw.config.target)
    repeated = all(len(raw.train[name].unique()) <= len(raw.train) / 2 for name in shared)
    return bool(shared) and shared <= features and repeated and len(table) <= len(raw.train) / 2
