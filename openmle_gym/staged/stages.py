"""Call one stage of a staged program, and store what it returns.

This runs inside the sandbox and in exported models, so it imports nothing else of ours. It needs Python 3.10
or later. Features and fitted models are pickles, and `load` may run their code: never call it on the host.
"""

import base64
import csv
import importlib
import io
import json
import mmap
import os
import pickle
import re
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MODULE = "program"
"""The name under which a program is imported, and by which pickles know its classes."""
VARIABLE = "OPENMLE_STAGE"
"""Holds the stage's name and arguments, as JSON."""
FOLDER = ".stage"
"""In input/: the rows, and the features and model that the stage needs."""
OUTPUT = "output"
ALIGNMENT = 64
FIRST_CHUNK_ROWS = 256
CHUNK_BYTES = 128 << 20
CHECKED_ROWS = 16
DEPENDS = (
    "{} must give a row the same result whatever rows come with it, but {}. Learn scalers, encoders and "
    "statistics in `fit`, keep them in the model, and use no randomness here."
)


class StageError(Exception):
    """A stage broke the rules of staged programs. The message says how."""


# Files


def dump(value: object, path: Path) -> None:
    """Pickle a value with its arrays apart, so that `load` can map them."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    spans = []
    with path.open("wb") as file:
        for part in (*(buffer.raw() for buffer in buffers), memoryview(body)):
            file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
            spans.append((file.tell(), len(part)))
            file.write(part)
        index = json.dumps(spans).encode()
        file.write(index + len(index).to_bytes(8, "little"))


def load(path: Path, program: ModuleType | None = None) -> Any:
    """Map a file that `dump` or `join` wrote. Changes to its arrays stay in this process.

    `program` stands for the module that the value's own classes were defined in.
    """
    with path.open("rb") as file:
        if file.read(1) != b"\0":
            return np.asarray(np.load(path, mmap_mode="c"))
        view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    spans = json.loads(bytes(view[-8 - int.from_bytes(view[-8:], "little") : -8]))
    *buffers, body = (view[start : start + size] for start, size in spans)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("torch.storage", "_load_from_bytes"):
                return _tensor
            return super().find_class(program.__name__ if program and module == MODULE else module, name)

    return Unpickler(io.BytesIO(body), buffers=buffers).load()


def _tensor(stored: bytes) -> Any:
    """Load a tensor, on the CPU if it was on a GPU and there is none here."""
    torch = importlib.import_module("torch")
    place = None if torch.cuda.is_available() else "cpu"
    return torch.load(io.BytesIO(stored), map_location=place, weights_only=False)


def read_rows(folder: Path, texts: Sequence[str]) -> pd.DataFrame:
    """Read the stage's rows. They are CSV only in a sandbox that lacks pyarrow."""
    if (folder / "rows.csv").exists():
        options: dict[str, Any] = {"keep_default_na": False, "na_values": [""]}
        if pd.__version__ < "3.1":  # Later versions always read floats exactly.
            options["float_precision"] = "round_trip"
        return pd.DataFrame(pd.read_csv(folder / "rows.csv", dtype=dict.fromkeys(texts, str), **options))
    import pyarrow as pa

    table = pa.ipc.open_file(pa.memory_map(str(folder / "rows.arrow"))).read_all()
    frame: pd.DataFrame = table.to_pandas(use_threads=False)
    return frame


# Entries, one for each row


def entries(value: Any, count: int, name: str) -> Any:
    """Check that a stage returned an entry for each of `count` rows, in a form that can be cut and joined."""
    if hasattr(value, "detach"):  # A tensor.
        value = value.detach().cpu().numpy()
    if hasattr(value, "tocsr"):
        value = value.tocsr()
    elif isinstance(value, pd.DataFrame | pd.Series):
        value = value.reset_index(drop=True)
    elif isinstance(value, tuple) or not (isinstance(value, list) or getattr(value, "shape", None)):
        kind = type(value).__name__
        raise StageError(
            f"{name} must return an array, a sparse matrix, a data frame or a list, not a {kind}."
        )
    elif not isinstance(value, list):
        value = np.asarray(value)
    if _length(value) != count:
        raise StageError(f"{name} must return an entry for each row, but gave {_length(value)} for {count}.")
    return value


def take(value: Any, places: NDArray[np.int64]) -> Any:
    if isinstance(value, list):
        return [value[place] for place in places]
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.iloc[places].reset_index(drop=True)
    return value[places]


def join(parts: Sequence[Any], places: NDArray[np.int64], path: Path) -> None:
    """Store the entries at `places` among those of all parts. Arrays are copied a chunk at a time."""
    first = parts[0]
    if len({type(part) for part in parts}) > 1 or len({getattr(p, "shape", (0,))[1:] for p in parts}) > 1:
        raise StageError(DEPENDS.format("prepare", "the shape of its entries changed"))
    if isinstance(first, np.ndarray) and first.size and not first.dtype.hasobject:
        kind, starts = np.result_type(*parts), np.cumsum([0, *map(len, parts)])
        header = {"descr": np.lib.format.dtype_to_descr(kind), "fortran_order": False}
        with path.open("wb") as file:
            np.lib.format.write_array_header_2_0(file, header | {"shape": (len(places), *first.shape[1:])})
            for some in np.array_split(places, 1 + len(places) * first[:1].nbytes // CHUNK_BYTES):
                chunk, owners = (
                    np.empty((len(some), *first.shape[1:]), kind),
                    starts.searchsorted(some, "right"),
                )
                for owner in np.unique(owners):
                    chunk[owners == owner] = parts[owner - 1][some[owners == owner] - starts[owner - 1]]
                chunk.tofile(file)
        return
    if isinstance(first, list):
        whole: Any = [entry for part in parts for entry in part]
    elif isinstance(first, np.ndarray):
        whole = np.concatenate(parts)
    elif isinstance(first, pd.DataFrame | pd.Series):
        whole = pd.concat(parts, ignore_index=True)
        # Parts with different categories are joined as plain values.
        kinds = first.dtypes.items() if isinstance(first, pd.DataFrame) else [(whole.name, first.dtype)]
        whole = whole.astype({name: "category" for name, kind in kinds if kind == "category"})
    else:
        whole = importlib.import_module("scipy.sparse").vstack(parts, "csr")
    dump(take(whole, places), path)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else int(value.shape[0])


def _check(name: str, whole: Any, again: Callable[[NDArray[np.int64]], Any], quick: bool = False) -> None:
    """Ask `again` for a few of the rows of `whole`, and for one alone, and refuse if their entries change.

    Rounding may flip the odd label, so that takes more than one row in ten, or two rows alone. With
    `quick`, it is enough that a lone row's numbers stay the same, which they seldom do by chance.
    """
    count = _length(whole)
    few = np.arange(min(CHECKED_ROWS, max(2, count // 16)), 0, -1)
    if count <= len(few):
        return
    sample = _cells(take(whole, np.arange(min(count, 4 * CHECKED_ROWS))))
    slack = _slack(sample)

    def changed(places: NDArray[np.int64]) -> int:
        pairs = zip(places, _cells(again(places)), strict=True)
        return sum(not _close(sample[place], entry, slack) for place, entry in pairs)

    (alone,) = _cells(again(few[:1]))
    if quick and slack is not None and _close(sample[few[0]], alone):
        return
    lone = not _close(sample[few[0]], alone, slack)
    if (among_few := changed(few)) > len(few) / 10:
        raise StageError(DEPENDS.format(name, f"{among_few} of {len(few)} rows changed when asked again"))
    if lone and (changed(np.array([0])) or changed(np.array([1]))):
        raise StageError(DEPENDS.format(name, "rows changed when asked for alone"))


def _noise() -> float:
    """The relative error of rounding. Torch picks kernels by a batch's size, and may use half precision."""
    return 2e-2 if "torch" in sys.modules else 1e-5


def _slack(sample: Any) -> Any:
    """How far each column of these rows may move: by rounding, and by a little of its spread."""
    if not isinstance(sample, np.ndarray) or sample.dtype.kind != "f" or not 0 < sample[0].size < 100_000:
        return None
    finite = np.nan_to_num(sample, posinf=0, neginf=0)
    sizes = np.abs(finite).max(axis=0)
    # A small column shares the rounding of its neighbours, but not that of a huge one such as a time.
    return _noise() * np.maximum(sizes, min(np.max(sizes), 10)) + 0.01 * np.ptp(finite, axis=0)


def _cells(value: Any) -> Any:
    if hasattr(value, "tocsr"):  # Too wide to make dense, so compared by a few sums over its columns.
        return value @ np.cos(np.outer(np.arange(value.shape[1]), [0, 1, 2]))
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_numpy()
    return value


def _close(one: Any, other: Any, slack: Any = None) -> bool:
    """Compare two entries. Numbers may differ by `slack`, or else by rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        one, other = list(one.items()), list(other.items())
    if isinstance(one, list | tuple) or (isinstance(one, np.ndarray) and one.dtype.hasobject):
        return len(one) == len(other) and all(map(_close, one, other))
    one, other = np.asarray(one), np.asarray(other)
    if one.dtype.hasobject or other.dtype.hasobject:
        return True  # The program's own objects need not be comparable.
    if one.shape != other.shape or one.dtype.kind not in "fiu" or other.dtype.kind not in "fiu":
        return bool(np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "M"))
    if slack is None:
        largest = np.abs(np.nan_to_num(one.astype(float), posinf=0, neginf=0)).max(initial=0.1)
        slack = _noise() * largest if one.dtype.kind == "f" else 0
    return bool(np.isclose(one, other, rtol=0, atol=slack, equal_nan=True).all())


# Predictions


def predictions(
    value: Any, count: int, outputs: Sequence[str], arrays: bool = False, classes: Sequence[str] = ()
) -> NDArray[Any]:
    """Check what `predict` returned for `count` rows, and give it a column for each output.

    With `arrays`, the one column holds an array for each row. `classes` are given where the outputs are
    labels. One output may then become a column of probabilities for each class.
    """
    by_class = classes if len(outputs) == 1 else ()
    value = entries(value, count, "predict")
    if isinstance(value, pd.DataFrame):
        named = value.rename(columns=str)
        found = (names for names in (outputs, by_class) if names and set(names) <= set(named.columns))
        value = named[list(names)] if (names := next(found, None)) else named
    if arrays:
        column = value.iloc[:, -1] if isinstance(value, pd.DataFrame) else value
        return np.fromiter(map(_array, column), object).reshape(count, 1)
    table = np.asarray(value, object if isinstance(value, list) and isinstance(value[0], str) else None)
    if by_class and table.shape == (count, len(by_class)) and table.dtype.kind in "fiub":
        return table.astype(float)
    if table.size != count * len(outputs):
        other = f", or a probability for each of the {len(by_class)} classes" if by_class else ""
        raise StageError(
            f"predict must return {len(outputs)} value(s) for each row, for the columns "
            f"{', '.join(outputs[:20])}{other}; but it gave the shape {table.shape} for {count} rows."
        )
    return (table.astype(float) if table.dtype.kind == "f" else table).reshape(count, len(outputs))


def _array(entry: Any) -> NDArray[np.float32]:
    try:
        return np.asarray(entry.detach().float().cpu() if hasattr(entry, "detach") else entry, np.float32)
    except (TypeError, ValueError) as error:
        raise StageError(
            f"predict must return an array of numbers for each row: {str(error)[:200]}"
        ) from None


def _are_probabilities(values: NDArray[Any], outputs: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether floats stand in for labels. With several outputs they do, unless they are the classes."""
    if not classes or values.dtype.kind != "f":
        return False
    if len(outputs) == 1:
        return bool(values.shape[1] > 1)
    return not np.isin(
        values, pd.to_numeric([name for name in classes if "." in name], errors="coerce")
    ).all()


def submission(ids: Any, values: NDArray[Any], header: Sequence[str], classes: Sequence[str] = ()) -> bytes:
    """Write submission.csv, from what `predictions` gave. `header` is the id and the outputs."""
    if _are_probabilities(values, header[1:], classes):  # As predictions/labels.py names them.
        header = [header[0], *(f"P({name})" for name in (classes if len(header) == 2 else header[1:]))]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    columns = values.T.tolist()
    if len(values) and isinstance(values[0, 0], np.ndarray):  # As predictions/cells.py reads them.
        columns = [(f"{array.shape} {base64.b64encode(array.tobytes()).decode()}" for array in columns[0])]
    writer.writerows(zip(ids.tolist(), *columns, strict=True))
    return text.getvalue().encode()


# The stages


def _prepare(folder: Path, texts: list[str], name: str, limit: float, checked: bool = True) -> None:
    """Call `prepare_NAME` on chunks of the rows, so that its result need not fit in memory."""
    began, rows, label = time.monotonic(), read_rows(folder, texts), f"prepare_{name}"
    function = getattr(importlib.import_module(MODULE), label)

    took = []

    def call(places: NDArray[np.int64]) -> Any:
        start = time.monotonic()
        value = entries(function(take(rows, places)), len(places), label)
        took.append(time.monotonic() - start)
        return value

    done = min(len(rows), FIRST_CHUNK_ROWS)
    first = call(np.arange(done))
    if checked:
        _check(label, first, call)
    dump(first, Path("0.part"))
    most = max(1, CHUNK_BYTES * done // Path("0.part").stat().st_size)
    parts, size = [first], min(most, FIRST_CHUNK_ROWS)
    while done < len(rows):
        places = np.arange(done, min(len(rows), done + size))
        dump(call(places), Path(f"{done}.part"))
        parts.append(load(Path(f"{done}.part")))
        done, size = done + len(places), min(most, 16 * size)
        # What one row alone takes, such as loading a network, is paid once for each chunk.
        each = (took[-1] - min(took)) / len(places)
        needed = time.monotonic() - began + each * (len(rows) - done)
        if took[-1] > 1 and needed > 1.5 * limit:
            raise StageError(f"{label} would take about {needed:.0f} s, but its time limit is {limit:g} s.")
    join(parts, np.arange(len(rows)), Path(OUTPUT).absolute())


def _gather(folder: Path, count: int) -> None:
    """Put the features of one split's rows into one file, from the pieces that hold them."""
    join([load(folder / f"{n}.piece") for n in range(count)], np.load(folder / "places.npy"), Path(OUTPUT))


def _fit(folder: Path, texts: list[str], seconds: float) -> None:
    program, output = importlib.import_module(MODULE), Path(OUTPUT).absolute()
    model = program.fit(read_rows(folder, texts), _features(folder), seconds)
    try:
        dump(model, output)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StageError(
            f"What fit returns must be picklable, but is not: {error}. Define its classes and functions "
            "at the top level, and keep lambdas, open files and data loaders out of it."
        ) from None


def _predict(
    folder: Path,
    texts: list[str],
    header: list[str],
    classes: list[str],
    chunk: int,
    check: str,
    arrays: bool,
) -> None:
    program, output = importlib.import_module(MODULE), Path("submission.csv").absolute()
    try:
        model = load(folder / "model")
    except Exception:
        print("[The fitted model could not be loaded from its pickle]")
        raise
    rows, features = read_rows(folder, texts), _features(folder)

    def predict(places: NDArray[np.int64]) -> NDArray[Any]:
        own = {name: take(value, places) for name, value in features.items()}
        value = program.predict(model, take(rows, places), own)
        return predictions(value, len(places), header[1:], arrays, classes)

    size = sum(path.stat().st_size for path in _feature_files(folder))
    chunks = 1 + max((len(rows) - 1) // chunk, min(size // CHUNK_BYTES, len(rows) - 1))
    values = np.concatenate([predict(places) for places in np.array_split(np.arange(len(rows)), chunks)])
    try:
        if check:
            _check("predict", values, predict, quick=check == "quick")
    except Exception:
        print("[predict worked on many rows, but it must also work on a few, and on one]")
        raise
    output.write_bytes(submission(rows[header[0]], values, header, classes))


def _load(folder: Path) -> None:
    """Only load a fitted model, to learn whether that works."""
    output = Path(OUTPUT).absolute()
    importlib.import_module(MODULE)
    load(folder / "model")
    output.write_bytes(b"loaded")


def _features(folder: Path) -> dict[str, Any]:
    return {path.stem: load(path) for path in _feature_files(folder)}


def _feature_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix == ".features")


STAGES: Mapping[str, Callable[..., None]] = {
    "prepare": _prepare,
    "gather": _gather,
    "fit": _fit,
    "predict": _predict,
    "load": _load,
}


def main() -> None:
    """Run the stage that `VARIABLE` names, on program.py and input/ in the working folder."""
    arguments = json.loads(os.environ.pop(VARIABLE))
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path.cwd()))
    stage = arguments.pop("stage")
    try:
        STAGES[stage](Path("input", FOLDER).absolute(), **arguments)
    except StageError as error:
        sys.exit(f"StageError: {error}")
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        own = [at for at, frame in enumerate(report.stack) if Path(frame.filename).stem == MODULE]
        del report.stack[: own[0] if own else 0]
        text = "".join(report.format()).rstrip()
        # A prepare stage runs only the code that it reaches, so its line numbers are not the program's.
        sys.exit(re.sub(rf'({MODULE}\.py"), line \d+', r"\1", text) if stage == "prepare" else text)


if __name__ == "__main__":
    main()
