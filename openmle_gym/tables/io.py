"""Read CSV, Excel, Parquet and JSON tables into cells of text, and write clean CSV."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from openmle_gym.errors import InputError
from openmle_gym.tables import chunks

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = (*DELIMITED, ".xlsx", ".xlsm", ".parquet", ".pq", ".json", ".jsonl", ".ndjson")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
MAX_BYTES = 64 << 30
MAX_COLUMNS = 100_000
MAX_EXPANSION = 500
"""How many times its own size a compressed file may grow, beyond `FREE_BYTES`."""
FREE_BYTES = 256 << 20
HEAD_BYTES = 4 << 20
HEAD_ROWS = 60
BLOCK_BYTES = (1 << 20, 16 << 20)
"""A row must fit into a block. A stream tries small ones first, since Arrow reads dozens ahead."""
BLOCK_CELLS = 200_000
TEXT = pa.large_string()
NULL = pa.scalar(None, TEXT)


def suffix(path: Path) -> str:
    """The suffix that names the format, under that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def read_table(path: Path, sheet: str | None = None) -> pa.Table:
    """Read a table with every cell as text, exactly as given. Empty cells are null; empty rows are gone."""
    (table,) = read_blocks(path, sheet, whole=True)
    return table


def read_blocks(path: Path, sheet: str | None = None, *, whole: bool = False) -> Iterator[pa.Table]:
    """As `read_table`, but a few megabytes at a time if it is delimited text or Parquet."""
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    empty = True
    try:
        for block in _blocks(path, sheet, whole):
            if len(table := _tidy(block, path)):
                empty = False
                yield table
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = "it is not UTF-8 text; save it as CSV UTF-8" if "invalid UTF8" in str(error) else str(error)
        raise InputError(f"cannot read {path}: {' '.join(cause.split())[:200]}") from error
    if empty:
        raise InputError(f"{path} has no rows")


def from_columns(columns: dict[str, Iterable[Any]]) -> pa.Table:
    """Make a table of text cells from Python values."""
    return pa.table({name: pa.array(map(_cell, cells), TEXT) for name, cells in columns.items()})


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """Replace the column of this name, or append it."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def csv_bytes(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    to_csv(table, sink)
    return sink.getvalue()


def to_csv(table: pa.Table, sink: Any, *, header: bool = True) -> None:
    """Write to a binary file, with quotes only in tables that need them."""
    if header:
        line = io.StringIO()
        csv.writer(line).writerow(table.column_names)
        sink.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
    # A blank line is no row to most readers.
    if blank := table.num_columns == 1 and table.column(0).null_count > 0:
        table = pa.table([table.column(0).cast(TEXT).fill_null("")], table.column_names)
    texts = (column for column in table.columns if column.type == TEXT)
    quoted = blank or any(pc.any(pc.match_substring_regex(column, '[,"\r\n]')).as_py() for column in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    pyarrow.csv.write_csv(table, sink, options)


def check_size(path: Path, expanded: int, limit: int = MAX_BYTES) -> None:
    """Refuse a file that expands beyond the size limit, or so much that it may be a decompression bomb."""
    if expanded > limit:
        raise InputError(f"{path} holds more than the limit of {limit >> 30} GB")
    if expanded > max(FREE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} expands more than {MAX_EXPANSION}-fold; if you trust it, unpack it yourself"
        )


def _blocks(path: Path, sheet: str | None, whole: bool) -> Iterable[pa.Table]:
    match suffix(path):
        case ".xlsx" | ".xlsm":
            return [_excel(path, sheet)]
        case ".xls" | ".ods" | ".numbers":
            raise InputError(f"{path}: this spreadsheet format is not read; save it as .xlsx or CSV")
        case ".parquet" | ".pq":
            return _parquet(path, whole)
        case ".json" | ".jsonl" | ".ndjson":
            return [_json(path)]
        case _:
            return _delimited(path, whole)


def _open(path: Path) -> Any:
    return pa.input_stream(path, compression=COMPRESSIONS.get(path.suffix.lower()))


def _measure(path: Path) -> int:
    """Return the size of the file's content, unless it is too large."""
    size = path.stat().st_size
    check_size(path, size)
    if path.suffix.lower() in COMPRESSIONS:
        with _open(path) as stream:
            size = 0
            while block := stream.read(HEAD_BYTES):
                size += len(block)
                check_size(path, size)
    return size


def _delimited(path: Path, whole: bool) -> Iterator[pa.Table]:
    size = _measure(path)
    with _open(path) as stream:
        head = stream.read(HEAD_BYTES)
    if b"\0" in head[:1000]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    # Latin-1 keeps one character a byte, so that the header's end is an offset into the file.
    start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    readings = {mark: _head_rows(head[start:].decode("latin-1"), mark) for mark in ",;\t|"}
    delimiter = max(readings, key=lambda mark: _regularity([row for row, _ in readings[mark]]))
    rows = readings[delimiter]
    if not rows:
        raise InputError(f"{path} is empty")
    cells, end = rows[_header_index([row for row, _ in rows])]
    names = [cell.encode("latin-1").decode() for cell in cells]
    if rows[-1][0][len(names) :] == [""]:  # the rows end in a delimiter, and the header does not
        names.append("")
    _check_width(path, len(names))
    if not head[start + end :].strip():
        return
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f'{delimiter} \t"\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    numbers = [str(number) for number in range(len(names))]
    options = (
        pyarrow.csv.ReadOptions(column_names=numbers, block_size=BLOCK_BYTES[-1]),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(numbers, TEXT), null_values=[""], strings_can_be_null=True
        ),
    )
    try:
        if whole:
            spill = size >= chunks.SPILLED_FROM_BYTES
            yield _read_csv(path, start + end, options, spill=spill).rename_columns(names)
        else:
            yield from (pa.table(block.columns, names) for block in _stream_csv(path, start + end, options))
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise InputError(
            f"{path}: the header has {len(names)} cells, but the row {ragged[0].text[:60]!r} has "
            f"{ragged[0].actual_columns}; fix or remove that row"
        ) from error


def _read_csv(path: Path, start: int, options: Sequence[Any], *, spill: bool) -> pa.Table:
    """Read the rows from the byte `start` on. With `spill` they go to the disk, if it has room."""
    with _open(path) as stream:
        stream.read(start)
        if not spill:
            return pyarrow.csv.read_csv(stream, *options)
        with pyarrow.csv.open_csv(stream, *options) as reader:
            table = chunks.spilled(reader, reader.schema)
    return _read_csv(path, start, options, spill=False) if table is None else table


def _stream_csv(path: Path, start: int, options: Sequence[Any]) -> Iterator[pa.RecordBatch]:
    given = 0
    for size in BLOCK_BYTES:
        options[0].block_size = size
        try:
            with _open(path) as stream:
                stream.read(start)
                read = 0
                for block in pyarrow.csv.open_csv(stream, *options):
                    yield block[max(0, given - read) :]
                    read += len(block)
                    given = max(given, read)
            return
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error) or size == BLOCK_BYTES[-1]:
                raise


def _head_rows(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    """The first rows that hold anything, each with the offset of its end."""
    csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))
    stream = io.StringIO(text, newline="")
    rows = []
    for row in csv.reader(iter(stream.readline, ""), delimiter=delimiter):
        if any(cell.strip() for cell in row):
            rows.append((row, stream.tell()))
        if len(rows) == HEAD_ROWS:
            break
    return rows


def _regularity(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows share one width of several cells, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return (count, width) if 2 * count >= len(rows) or count > 2 else (0, 0)


def _header_index(rows: Sequence[Sequence[str | None]]) -> int:
    """The first row that is about as wide and as full as the table; what comes before it is a title."""
    width = median_high(map(len, rows))
    usual = median_high(map(_filled, rows[-20:]))
    for index, row in enumerate(rows):
        count = _filled(row) + (not row[0] and len(row) == 2)  # pandas leaves its index unnamed
        if count >= usual or (count > usual / 2 and len(row) >= width):
            return index
    return 0


def _filled(row: Sequence[str | None]) -> int:
    return sum(bool(cell and cell.strip()) for cell in row)


def _excel(path: Path, sheet: str | None) -> pa.Table:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except KeyError as error:
        raise InputError(f"{path} is not an Excel workbook") from error
    try:
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"{path} has no sheet {sheet!r}, only {', '.join(map(repr, book.sheetnames))}")
        grids = {}
        for page in book.worksheets:
            if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                page.reset_dimensions()
                rows = ([_cell(cell) for cell in row] for row in page.iter_rows(values_only=True))
                grids[page.title] = [row for row in rows if any(row)]
    finally:
        book.close()
    tables = {name: grid for name, grid in grids.items() if sum(len(row) > 1 for row in grid) > 1}
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on sheets {', '.join(map(repr, tables))}; choose one with --sheet"
        )
    grid = max((tables or grids).values(), key=len, default=[])
    if not grid:
        raise InputError(f"{path} is empty")
    width = max(map(len, grid))
    grid = [row + [None] * (width - len(row)) for row in grid]
    columns = list(zip(*grid[_header_index(grid[:HEAD_ROWS]) :], strict=True))
    return pa.table(
        [pa.array(cells[1:], TEXT) for cells in columns], names=[cells[0] or "" for cells in columns]
    )


def _parquet(path: Path, whole: bool) -> Iterator[pa.Table]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path) if whole else ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    check_size(path, sum(group.total_byte_size for group in groups))
    if file.metadata.num_rows * file.metadata.num_columns * 8 > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GB")
    for block in (
        [file.read()] if whole else file.iter_batches(1 + BLOCK_CELLS // len(file.schema.names or [""]))
    ):
        yield pa.table([as_text(column) for column in block.columns], names=block.column_names)


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Spell a column of any type as text. NaN and empty strings become null."""
    if pa.types.is_nested(column.type) or pa.types.is_boolean(column.type):
        return pa.array(map(_cell, column.to_pylist()), TEXT)
    text = column.cast(TEXT)
    return pc.if_else(
        pc.is_nan(column) if pa.types.is_floating(column.type) else pc.equal(text, ""), NULL, text
    )


def _json(path: Path) -> pa.Table:
    _measure(path)
    with _open(path) as stream:
        text = stream.read().decode("utf-8-sig").rstrip()
    if not text.lstrip().startswith("["):  # Each line stays where it is, for an error to name.
        lines = (f"{line}," if line.strip() else "" for line in re.split(r"\r\n?|\n", text))
        text = "[" + "\n".join(lines).removesuffix(",") + "]"
    records = json.loads(text, parse_constant=lambda _: None)
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold one JSON object for each row")
    names = dict.fromkeys(name for record in records for name in record)
    _check_width(path, len(names))
    return from_columns({name: [record.get(name) for record in records] for name in names})


def _cell(value: Any) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return None if value is None else str(value) or None


def _check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def _tidy(table: pa.Table, path: Path) -> pa.Table:
    """Normalise the column names, and drop empty rows and empty unnamed columns."""
    _check_width(path, table.num_columns)
    columns: dict[str, pa.ChunkedArray] = {}
    filled = np.zeros(len(table), bool)
    for number, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        name = " ".join(name.split())
        if name in columns:
            raise InputError(f"{path} has two columns named {name!r}; rename one")
        if name or column.null_count < len(column):
            columns[name or f"Unnamed: {number}"] = column
        if not filled.all():
            filled |= (
                pc.and_not(pc.not_equal(column, ""), pc.utf8_is_space(column)).fill_null(False).to_numpy()
            )
    return pa.table(columns) if filled.all() else chunks.filtered(pa.table(columns), filled)
