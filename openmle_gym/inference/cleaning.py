"""Clean the cells of new rows into the types and spellings that the training table's had.

How an ambiguous cell such as 1,234 or 01/02/2024 is read depends on the other cells of its column. So a chunk
of a long table is cleaned together with witnesses: the few cells, from all chunks, that settle the reading.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.tables import parsing
from openmle_gym.tables.chunks import combined, first_present
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.expansions import expand
from openmle_gym.tables.io import TEXT
from openmle_gym.task import Column

Shows = Callable[[pa.Array], bool]
"""Whether any of these cells is of some sort."""


@dataclass
class Witnesses:
    """Collects witnesses from the chunks of a table. `cells` has them by column."""

    schema: InputSchema
    cells: dict[str, pa.Array] = field(default_factory=dict)
    _found: set[tuple[str, int]] = field(default_factory=set)

    def add(self, table: pa.Table) -> None:
        schema = self.schema
        kinds = {column.name: column.type for column in schema.task.columns}
        kinds |= {each.column: "date" for each in schema.expansions if each.kind == "clock"}
        for name in table.column_names:
            if table[name].type != TEXT:
                self._keep(name, first_present(combined(table[name]), 1).cast(TEXT), once=True)
                continue
            kind = kinds.get(name)
            cells = (
                _present(schema, name, table[name])
                if kind in ("number", "date")
                else parsing.trimmed(table[name])
            )
            self._keep(name, first_present(cells, 1), once=True)
            if kind == "number":
                self._search(name, cells.drop_null(), NUMBER_TESTS)
            elif kind == "date" and name in self.cells and parsing.has_order(self.cells[name]):
                self._search(name, cells.drop_null(), DATE_TESTS)
            elif name in schema.categories:
                cells = parsing.read_as("category", cells.unique(), name, None, None)
                self._keep(name, pc.filter(cells, pc.is_in(cells, pa.array(schema.categories[name], TEXT))))

    def _search(self, name: str, cells: pa.Array, tests: Iterable[Shows]) -> None:
        """Keep one cell that passes each test, found by bisection."""
        for number, shows in enumerate(tests):
            if (name, number) not in self._found and len(part := cells) and shows(part):
                while (half := len(part) // 2) > 0:
                    part = part[:half] if shows(part[:half]) else part[half:]
                self._found.add((name, number))
                self._keep(name, part)

    def _keep(self, name: str, cells: pa.Array, *, once: bool = False) -> None:
        if len(cells) and not (once and name in self.cells):
            self.cells[name] = pa.concat_arrays([self.cells.get(name, cells), cells]).unique()


class Cleaner:
    """Cleans the columns of one table or chunk. `source` names the table in errors."""

    def __init__(
        self, schema: InputSchema, table: pa.Table, witnesses: Mapping[str, pa.Array], source: object
    ) -> None:
        self._schema, self._witnesses, self._source = schema, witnesses, source
        given = {column.name for column in table.schema if column.type == TEXT}
        numbers = [c.name for c in schema.task.columns if c.type == "number" and c.name in given]
        chunks = [chunk for name in numbers for chunk in self._witnessed(name, table[name]).chunks]
        # New rows may have been saved by another program than the training table was.
        cells = pa.chunked_array(chunks, TEXT)
        proven = [mark for mark in ".," if chunks and _proves(mark, cells)]
        self.decimal: str | None = proven[0] if len(proven) == 1 else schema.decimal

    def expanded(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        """The table's columns, with those that its lists and times expand to."""
        given = dict(zip(table.column_names, table.columns, strict=True))
        for expansion in (each for each in self._schema.expansions if each.column in given):
            cells = self._witnessed(expansion.column, given[expansion.column])
            try:
                parts = expand(expansion, cells, self.decimal, self._schema.dates)
            except InputError as error:
                raise InputError(f"{self._source}: {error}") from error
            own = (pa.chunked_array([part[len(cells) - len(table) :]]) for part in parts)
            given |= zip(expansion.names, own, strict=True)
        return given

    def clean(self, column: Column, given: pa.ChunkedArray) -> pa.Array:
        if given.type != TEXT:  # A data frame's numbers.
            values = combined(given)
            finite = pa.types.is_integer(values.type) or not pc.is_finite(values).false_count
            return values if finite else pc.if_else(pc.is_finite(values), values, None)
        if column.type not in ("number", "date") and column.name not in self._schema.categories:
            return self._clean(column, given)
        cells = self._witnessed(column.name, given)
        return self._clean(column, cells)[len(cells) - len(given) :]

    def warnings(self, features: Mapping[str, pa.Array]) -> Iterator[str]:
        """Warn of columns that were informative in training, but are empty or wholly unseen here."""
        schema, origins = self._schema, _origins(self._schema)
        empty = [
            column.name
            for column in schema.task.columns
            if column.missing < 0.5
            and features[column.name].null_count == len(features[column.name])
            and origins.get(column.name, column.name) not in self._witnesses
        ]
        if empty:
            yield f"Warning: {own_names(schema, empty)} is empty in every row, unlike in training."
        for name, known in schema.categories.items():
            if 10 * len(known) > schema.task.rows:
                continue
            present = self._witnessed(name, pa.chunked_array([features[name]])).unique().drop_null()
            if len(present) and set(known).isdisjoint(present.to_pylist()):
                yield (
                    f"Warning: {name!r} holds only values that training lacked: "
                    f"{listing(present.to_pylist(), 3)}, as against {listing(known, 3)}."
                )

    def _witnessed(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        return pa.chunked_array([self._witnesses[name], *cells.chunks]) if name in self._witnesses else cells

    def _clean(self, column: Column, given: pa.ChunkedArray) -> pa.Array:
        schema, name, kind = self._schema, column.name, column.type
        if kind in ("number", "date"):
            text = _present(schema, name, given)
        elif schema.task.kind == "string":
            return combined(given)
        else:
            text = parsing.trimmed(given)
        if text.null_count == len(text):
            return text
        values = parsing.read_as(kind, text, name, self.decimal, schema.dates)
        if kind == "date":
            if (values := values or parsing.dates(text, None, name)) is None:
                raise InputError(
                    f"{self._source}: column {name!r} held dates in training; "
                    "give it dates, all spelled one way"
                )
            return pc.utf8_slice_codeunits(values.cast(pa.timestamp("us")).cast(TEXT), 0, schema.widths[name])
        if name in schema.categories:
            return parsing.spelled_as(values, pa.array(schema.categories[name], TEXT))
        if values is None:
            example = listing((parsing.strays(text) or text.drop_null())[:1].to_pylist())
            raise InputError(
                f"{self._source}: column {name!r} held numbers in training, but here holds {example}"
            )
        return values


def own_names(schema: InputSchema, names: list[str]) -> str:
    """A listing of the user's columns that these come from."""
    origins = _origins(schema)
    return listing(dict.fromkeys(origins.get(name, name) for name in names), 30)


def _origins(schema: InputSchema) -> dict[str, str]:
    return {name: expansion.column for expansion in schema.expansions for name in expansion.names}


def _present(schema: InputSchema, name: str, cells: pa.ChunkedArray) -> pa.Array:
    """Trim numbers or dates, and make null what stands for a missing one."""
    return parsing.without(parsing.trimmed(cells), parsing.MISSING | set(schema.strays.get(name, ())))


def _proves(mark: str, cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a cell has this mark where it cannot separate thousands."""
    unlike_thousands = rf"[{mark}](\d\d?|\d{{4,}})[^\d.,]*$|^\D*0[{mark}]"
    return bool(pc.any(pc.match_substring_regex(_having(mark, cells), unlike_thousands)).as_py())


def _rules_out(mark: str, cells: pa.Array) -> bool:
    """Whether a cell cannot be read with this decimal mark."""
    if (plain := parsing.plain_numbers(cells)) is not None and (mark == "." or plain.type == pa.int64()):
        return False
    return parsing.spelled_numbers(cells if plain is None else _having(".", cells), mark) is None


def _having(mark: str, cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return cells.filter(pc.match_substring(cells, mark))


def _rules_out_order(order: str, cells: pa.Array) -> bool:
    return parsing.dates(cells, order, "") is None


NUMBER_TESTS = [partial(test, mark) for test in (_proves, _rules_out) for mark in ".,"]
DATE_TESTS = [partial(_rules_out_order, order) for order in parsing.ORDERS]
