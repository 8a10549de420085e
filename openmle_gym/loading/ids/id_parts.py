"""Make features from the parts that ids share, such as the family number in 0013_01."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.dataset import Dataset
from openmle_gym.loading import units
from openmle_gym.loading.features import with_categories
from openmle_gym.loading.ids.id_column import whole_column
from openmle_gym.loading.leaks import is_new_in_test, leaking_columns
from openmle_gym.tables import column_types, parsing
from openmle_gym.tables.aliases import IdPart, split
from openmle_gym.tables.chunks import first_present
from openmle_gym.tables.column_names import listing, match
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.task_config import RawTask

MAX_PARTS = 4
"""An id with more parts is taken for a UUID, whose parts agree only by chance."""
FEW = 20
"""A part with more values than this may count the rows, so programs get aliases for it."""
MOST_DISTINCT = 0.9
UNEXPLAINED = 0.25
"""A part that leaves less than this share of the target unexplained is taken for a leak."""


def with_id_parts(dataset: Dataset, raw: RawTask, id: str) -> Dataset:
    """Add the shared parts of the ids as categorical features, except those that leak the target.

    Ids that name files are left alone, as are those of a task that lists its features.
    """
    config, rows = raw.config, dataset.task.rows
    if config.files or config.features or config.hook or id in dataset.features or match(id, config.drop):
        return dataset
    if (ids := whole_column(raw, id)) is None or not (pattern := _pattern(ids)):
        return dataset
    pieces, most = split(ids, pattern), MOST_DISTINCT * count_distinct(ids[:rows])
    parts = [
        IdPart(name=name, number=number, aliased=distinct > FEW)
        for number, piece in enumerate(pieces)
        if 1 < (distinct := _distinct(piece[:rows])) <= most
        and (name := f"{id}_part{number + 1}") not in raw.train.column_names
        and not _repeats_a_feature(dataset, piece)
    ]
    aliases = dataset.aliases.model_copy(update={"pattern": pattern, "parts": tuple(parts)})
    leaks = leaking_columns(dataset, aliases.of_parts(ids), unexplained=UNEXPLAINED) if parts else []
    notes = [
        f"Left out part {part.number + 1} of {id!r}, which all but tells the target; "
        "if it is known when you predict, give it a column of its own."
        for part in parts
        if part.name in leaks
    ]
    aliases = aliases.model_copy(update={"parts": tuple(part for part in parts if part.name not in leaks)})
    if values := aliases.of_parts(ids):
        notes.append(f"Rows share parts of ids such as {ids[0].as_py()!r}, which become {listing(values)}.")
        dataset = replace(with_categories(dataset, values), aliases=aliases)
    groups = [name for name, part in values.items() if _names_new_groups(dataset, part)]
    if groups and dataset.times is None and not config.group:
        notes.append(f"Rows that share {groups[0]!r} stay in one fold, as new rows may have other values.")
        dataset = replace(dataset, units=units.join(units.groups(values[groups[0]][:rows]), dataset.units))
    return replace(dataset, notes=(*dataset.notes, *notes))


def _distinct(part: pa.Array) -> int:
    return count_distinct(part) - bool(part.null_count)


def _pattern(ids: pa.Array) -> str | None:
    """Make a regular expression that splits ids into parts; None unless most ids fit it.

    The parts are words between separators or, with no separator, runs of letters and of digits.
    """
    first = first_present(ids, 1).to_pylist()
    if not first or parsing.plain_numbers(ids) is not None:
        return None
    if len(words := re.findall(r"[^\W_]+", first[0])) > 1:
        kinds, between = [r"[\pL\pN]+"] * len(words), r"[^\pL\pN]+"
    else:
        kinds, between = [r"\d+" if run.isdigit() else r"\D+" for run in re.findall(r"\d+|\D+", first[0])], ""
    pattern = "^" + between.join(f"(?P<part{n}>{kind})" for n, kind in enumerate(kinds)) + "$"
    fits = 2 <= len(kinds) <= MAX_PARTS and pc.match_substring_regex(ids, pattern).true_count > 0.9 * len(ids)
    return pattern if fits else None


def _repeats_a_feature(dataset: Dataset, part: pa.Array) -> bool:
    """Whether a feature groups the labelled rows in just the same way."""
    rows = dataset.task.rows
    codes, distinct = column_types.codes(part[:rows]), _distinct(part[:rows])
    alike = (dataset.features[column.name] for column in dataset.task.columns if column.distinct == distinct)
    return any(np.array_equal(column_types.codes(values[:rows]), codes) for values in alike)


def _names_new_groups(dataset: Dataset, part: pa.Array) -> bool:
    """Whether new rows will have other values of this part. With no test rows, small groups imply so."""
    task = dataset.task
    distinct = len(part[: task.rows].unique())
    return distinct > FEW and (is_new_in_test(task, part) if task.test_rows else distinct > task.rows / 20)
