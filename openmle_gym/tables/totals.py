"""Find a spreadsheet's rows of totals, by checking whether their numbers add up the other rows."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.rows import Rows
from openmle_gym.tables import chunks, parsing
from openmle_gym.tables.io import NULL

Numbers = NDArray[np.float64]

FOOTER_ROWS = 4
"""A total may have an average or a footnote below it."""
COLUMNS = 16
SAMPLE = 1000
CERTAIN = 5
"""A row is a total if the probability that a real row adds up as well is below 10 to minus this power."""
MARKED = 2
"""The evidence that a label such as "Total" or a telltale empty cell adds, in the same powers of ten."""
LABEL = re.compile(r"(?i)\W*(grand\W*)?(tota+l\w*|sum|summ[ae]|gesamt\w*|итого|всего|[合总總][计計]|합계)\W*")
NUMERIC = r"^[^\pL]*\d([eE][-+]?\d+)?[^\pL]*$"


def total_rows(table: pa.Table, decimal: str | None) -> list[int]:
    """Find a total at the top or the bottom, with the subtotals, averages and footnotes that go with it."""
    count = len(table)

    @functools.cache
    def column(name: str) -> Numbers | None:
        return _numbers(table[name], decimal)

    footer = range(max(2, count - FOOTER_ROWS), count)
    for row in (*footer, 0) if count > 2 else ():
        if not (names := _summable(table, row, decimal)):
            continue
        if not (found := [values for name in names if (values := column(name)) is not None]):
            continue
        values = np.column_stack(found)
        for body in _bodies(values, row):
            marked = functools.partial(_is_marked, table, row, body)
            if _is_total(values[row], values[body], marked):
                return np.delete(np.arange(count), body).tolist()
    return []


def may_have_total(ends: pa.Table, chunks: Iterable[pa.Table], decimal: str | None) -> bool:
    """Whether `total_rows` is worth calling on a long table, which is given in chunks.

    `ends` are its first `SAMPLE` rows or more, and its last `FOOTER_ROWS`.
    """
    rows = [0, *range(max(2, len(ends) - FOOTER_ROWS), len(ends))]
    sums = dict.fromkeys((name for row in rows for name in _summable(ends, row, decimal)), 0.0)
    for chunk in chunks if sums else ():
        for name in sums:
            values = _numbers(chunk[name], decimal)
            sums[name] += 0 if values is None else np.nansum(values)
    # With its subtotals, a column adds up to three times its total.
    cells = ((_numbers(ends[name].take(rows), decimal), total) for name, total in sums.items())
    return any(own is not None and (4 * abs(own) > abs(total)).any() for own, total in cells)


def describe(table: pa.Table, rows: list[int], noun: str) -> str:
    """Describe the rows for a note, such as "training row 201 ('Total'), which adds up other rows"."""
    label = next((cell for column in table.columns if (cell := column[rows[-1]].as_py())), "")
    if len(rows) == 1:
        return f"{noun} {rows[0] + 1:,} ({label[:40]!r}), which adds up other rows"
    return f"{len(rows):,} {noun}s that sum up others, down to row {rows[-1] + 1:,} ({label[:40]!r})"


def without(table: pa.Table, rows: list[int]) -> pa.Table:
    return chunks.filtered(table, ~np.isin(np.arange(len(table)), rows)) if rows else table


def _numbers(column: pa.ChunkedArray, decimal: str | None) -> Numbers | None:
    """Parse a column, with words as missing values: the row's label may stand in a column of numbers."""
    text = parsing.trimmed(column)
    values = parsing.plain_numbers(text) if decimal != "," else None
    if values is None:
        text = pc.if_else(pc.match_substring_regex(text, NUMERIC), text, NULL)
        values = parsing.numbers(text, decimal or ".", "")
    return None if values is None else np.asarray(values.to_numpy(zero_copy_only=False), float)


def _summable(table: pa.Table, row: int, decimal: str | None) -> list[str]:
    """Some columns in which the row has a number. A long table is read only if those stand out."""
    named = zip(table.column_names, table.columns, strict=True)
    numeric = (name for name, column in named if re.search(r"\d", column[row].as_py() or ""))
    sample = pa.concat_tables([table[row : row + 1], table[1:-FOOTER_ROWS][:SAMPLE]])
    heads = ((name, _numbers(sample[name], decimal)) for name in numeric)
    filled = ((name, abs(head)) for name, head in heads if head is not None and np.isfinite(head[0]))
    chosen = dict(itertools.islice(filled, COLUMNS))
    largest = sum(head[0] > np.nanmax(head[1:], initial=0) for head in chosen.values())
    return list(chosen) if len(table) <= SAMPLE or 4 * largest >= len(chosen) else []


def _bodies(values: Numbers, row: int) -> Iterator[Rows]:
    """The sets of rows that `row` may be the total of."""
    count = len(values)
    if row == 0:
        yield np.arange(1, count)
        return
    for end in range(row, max(1, count - FOOTER_ROWS - 1), -1):
        body = np.arange(end)
        others = (values[other] for other in range(end, count) if other != row)
        if all(_is_summary(other, values[body]) for other in others):
            yield body
            if (twice := np.isclose(np.nansum(values[body], 0), 2 * values[row], 1e-3, 0)).any():
                yield _without_subtotals(np.nan_to_num(values[body][:, twice]))


def _is_summary(row: Numbers, body: Numbers) -> bool:
    """Whether each number that it has, if any, is a statistic of its column."""
    for cell, column in zip(row, body.T, strict=True):
        if np.isfinite(cell) and len(parts := column[np.isfinite(column)]):
            statistics = np.array([parts.mean(), np.median(parts), parts.min(), parts.max(), len(parts)])
            if abs(statistics - cell).min() > _place(np.array([cell])) / 2 + 1e-9 * abs(cell):
                return False
    return True


def _without_subtotals(values: Numbers) -> Rows:
    """Return the rows that are not subtotals. A subtotal is the sum of the rows since the last one."""
    kept, running = [], np.zeros(values.shape[1])
    for number, row in enumerate(values):
        if running.any() and np.allclose(row, running, 1e-3, 0):
            running[:] = 0
        else:
            kept.append(number)
            running += row
    return np.array(kept, np.int64)


def _is_total(row: Numbers, body: Numbers, marked: Callable[[], bool]) -> bool:
    """Whether enough of the row's numbers are sums. The rest may be ratios, averages or an index."""
    evidence: dict[float, float] = {}
    sums = 0
    for total, column in zip(row, body.T, strict=True):
        parts = column[np.isfinite(column) & (column != 0)]
        if len(parts) > 1 and (surprise := _surprise(total, parts)):
            sums += 1
            evidence[round(parts[0] / total, 9)] = surprise  # Columns in proportion are one coincidence.
    if 4 * sums < len(row):
        return False
    return sum(evidence.values()) >= CERTAIN or sum(evidence.values()) + MARKED * marked() >= CERTAIN


def _surprise(total: float, parts: Numbers) -> float:
    """Return -log10 of the probability that a real cell is this near to the sum; 0 if it is not near."""
    size = float(abs(parts).sum())
    if not total or size > 1e300:
        return 0
    place, error = _place(parts[:SAMPLE]), abs(total - parts.sum())
    # The cells may be rounded for display, and the total be that of the exact values.
    rounding = place * math.sqrt(len(parts)) + _place(np.array([total])) / 2 + 1e-6 * size
    if error > min(rounding, abs(total) / 100):
        return 0
    steps = np.round(np.append(parts[:SAMPLE], total) / place)
    step = place * (np.gcd.reduce(steps.astype(np.int64)) if abs(steps).max() < 2**53 else 1)
    digits = max(0.0, math.log10(abs(total) / max(step, 2 * error)))
    # Of n numbers from 0 to 1, the chance that they add up to less than 1 is 1 / n!.
    alike = (parts > 0).all() or (parts < 0).all()
    return digits + (math.lgamma(len(parts) + 1) / math.log(10) if alike else 0)


def _place(values: Numbers) -> float:
    """The value of the last decimal place that they use."""
    return next((10.0**-n for n in range(9) if np.allclose(values.round(n), values, 1e-12, 0)), 1e-9)


def _is_marked(table: pa.Table, row: int, body: Rows) -> bool:
    """Whether it says that it is a total, or has no number, or no cell, where every other row has one."""
    for column in table.columns[:SAMPLE]:
        cell, others = column[row].as_py(), column.take(body[:SAMPLE])
        if cell is None:
            if not others.null_count:
                return True
        elif LABEL.fullmatch(cell) or (
            not re.search(r"\d", cell)
            and cell.strip() not in parsing.MISSING
            and pc.all(pc.match_substring_regex(others, NUMERIC)).as_py()
        ):
            return True
    return False
