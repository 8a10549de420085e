"""Reshape raw tables: drop rows of totals, unify spellings, and expand lists and time zones to columns."""

import itertools
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from openmle_gym.tables import parsing, totals
from openmle_gym.tables.column_names import match
from openmle_gym.tables.column_types import PADDED
from openmle_gym.tables.expansions import Expansion, expand, plan
from openmle_gym.tables.io import with_column
from openmle_gym.task_config import RawTask

Expanded = tuple[Expansion, list[dict[str, pa.Array]]]
"""An expansion, with its new columns for the training table and for the test table, if any."""


def without_totals(raw: RawTask, decimal: str | None) -> RawTask:
    """Drop rows of totals. A test row stays if the sample submission asks for its prediction."""
    train, test, answers = raw.train, raw.test, raw.answers
    notes = []
    if rows := totals.total_rows(train, decimal):
        notes.append(f"Set aside {totals.describe(train, rows, 'training row')}.")
        train = totals.without(train, rows)
    if test is not None:
        rows = totals.total_rows(test, decimal)
        if rows and (raw.sample is None or len(raw.sample) != len(test)):
            notes.append(
                f"Set aside {totals.describe(test, rows, 'test row')}; the submission leaves it out."
            )
            if answers is not None and len(answers) == len(test):
                answers = totals.without(answers, rows)
            test = totals.without(test, rows)
        if answers is not None and len(answers) > len(test):
            answers = totals.without(answers, totals.total_rows(answers, decimal))
    return replace(raw, train=train, test=test, answers=answers, notes=(*raw.notes, *notes))


def with_one_spelling(raw: RawTask) -> RawTask:
    """Spell the test table's categories as the training table does; another program may have saved it."""
    config, train, test = raw.config, raw.train, raw.test
    if test is None or config.kind == "string":
        return raw
    sampled = () if raw.sample is None else raw.sample.column_names
    kept = {match(name or "", test.column_names) for name in (*config.target, config.id, *sampled)}
    for name in set(test.column_names) & set(train.column_names) - kept - set(config.files):
        head = parsing.trimmed(train[name][:100]).drop_null()
        if parsing.plain_numbers(head) is not None and not any(map(PADDED.fullmatch, head.to_pylist())):
            continue
        if len(parsing.trimmed(train[name][: 2 * parsing.MAX_CATEGORIES]).unique()) > parsing.MAX_CATEGORIES:
            continue
        given = parsing.trimmed(test[name])
        spelled = parsing.spelled_as(given, parsing.trimmed(train[name]).drop_null().unique())
        test = test if spelled.equals(given) else with_column(test, name, spelled)
    return replace(raw, test=test)


def with_expansions(raw: RawTask) -> RawTask:
    """Add the columns that lists and times with a UTC offset expand to.

    The original column stays in the table. It is dropped from the features if the new ones say all that it
    does.
    """
    config, names = raw.config, raw.train.column_names
    features, drop, notes = config.features, config.drop, []
    tables = _tables(raw)
    found = expansions(raw, {match(name, names) for name in drop})
    for expansion, added in found:
        column, new = expansion.column, expansion.names
        tables = [_inserted(table, column, each) for table, each in zip(tables, added, strict=True)]
        if column in {match(name, names) for name in features}:
            features += tuple(name for name in new if name not in features)
        drop += (column,) * expansion.complete
        if not features or set(features) & set(new):
            notes.append(_note(expansion))
    return replace(
        raw,
        config=config.model_copy(update={"features": features, "drop": drop}),
        train=tables[0],
        test=tables[1] if raw.test is not None else None,
        expansions=tuple(expansion for expansion, _ in found),
        notes=(*raw.notes, *notes),
    )


def expansions(raw: RawTask, skipped: Collection[str | None] = ()) -> list[Expanded]:
    """Plan and compute the expansions. Tables that are already expanded give the same result again."""
    config, tables = raw.config, _tables(raw)
    if config.reading_version < 2 or config.kind == "string":
        return []
    names = raw.train.column_names
    asked = () if raw.sample is None else raw.sample.column_names[1:]
    labels = (*config.target, *asked, *config.training_only, *config.files)
    keys = {match(name or "", names) for name in (config.id, config.group, *config.series)}
    shared = set(tables[-1].column_names) - {match(name, names) for name in labels} - set(skipped)
    taken = {name for table in tables for name in table.column_names}
    found = []
    for name in (name for name in names if name in shared):
        expansion = plan(name, [table[name] for table in tables], config.dates)
        if expansion is None or (name in keys and expansion.kind != "clock"):
            continue
        parts = [expand(expansion, table[name], config.decimal, config.dates) for table in tables]
        new = []
        for part, values in zip(expansion.parts, parts[0], strict=True):
            spellings = (f"{name}_{part}" + "_" * n for n in itertools.count())
            free = (s for s in spellings if s not in taken or (s not in new and _holds(raw.train, s, values)))
            new.append(next(free))
            taken.add(new[-1])
        named = expansion.model_copy(update={"names": tuple(new)})
        found.append((named, [dict(zip(new, each, strict=True)) for each in parts]))
    return found


def _tables(raw: RawTask) -> list[pa.Table]:
    return [table for table in (raw.train, raw.test) if table is not None]


def _holds(table: pa.Table, name: str, values: pa.Array) -> bool:
    return name in table.schema.names and bool(table[name].combine_chunks().equals(values))


def _inserted(table: pa.Table, after: str, added: dict[str, pa.Array]) -> pa.Table:
    columns = list(zip(table.column_names, table.columns, strict=True))
    place = table.column_names.index(after) + 1
    return pa.table(dict(columns[:place]) | added | dict(columns[place:]))


def _note(expansion: Expansion) -> str:
    column, names = expansion.column, expansion.names
    if expansion.kind == "clock":
        return f"Times in {column!r} become UTC; {', '.join(map(repr, names))} keep the local time."
    span = repr(names[0]) if len(names) == 1 else f"{names[0]!r} to {names[-1]!r}"
    return f"Reading the lists of {expansion.kind} in {column!r} as {len(names):,} column(s), {span}."
