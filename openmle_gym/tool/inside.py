"""One call of the `python` tool, inside the sandbox: unpack the folder, run the code, and pack it again.

`build` runs the script with which a model ends a `task build`. This file's text is the program that the
sandbox runs. It needs Python 3.10 or later.
"""

import ast
import base64
import gc
import importlib
import io
import json
import linecache
import os
import shutil
import signal
import sys
import traceback
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER, ARCHIVE = ".stage", "files.zip"
"""In input/: what the host hands over, and in it the files that earlier calls left."""
RESULT = "submission.csv"
"""The one file that a sandbox returns. Here it holds a line of JSON, the pictures, and then the archive."""
SOURCE = "<code>"
MOST_BYTES, MOST_FILES = 64 << 20, 2000
MOST_PICTURES, PICTURE_SIDE = 2, 768


class TimeIsUp(BaseException):
    """The call's time limit has passed. It is no `Exception`, so that the code does not catch it."""


def main(code: str, seconds: float, parents: list[str], texts: list[str] | None) -> None:
    """Run the code. `texts` names the training rows' string columns, and is None if there are no rows."""
    top = Path.cwd()
    inputs, folder = (top / "input").resolve(), top / "work"
    folder.mkdir()
    os.chdir(folder)
    Path("input").symlink_to(inputs)
    if (archive := inputs / FOLDER / ARCHIVE).exists():
        shutil.unpack_archive(archive)
    modules = [_parent(number) for number in range(1, len(parents) + 1)]
    for name, parent in zip(modules, parents, strict=True):
        Path(f"{name}.py").write_text(parent, "utf-8", "replace")
    sys.dont_write_bytecode, sys.path[0] = True, str(folder)
    before, process = _files(folder), os.getpid()
    _run(code, seconds, {} if texts is None else {"load_training": _loader(inputs, texts, len(parents))})
    if os.getpid() == process:  # And not a fork that the code made.
        after = _files(folder)
        pictures = _pictures([path for path in after if after[path] != before.get(path)])
        kept = {path: size for path, (size, _) in after.items() if path.stem not in modules}
        (top / RESULT).write_bytes(json.dumps(pictures).encode() + b"\n" + _pack(folder, kept))
    os._exit(0)  # Threads that the code started are not waited for.


def build(script: str) -> None:
    """Run a script that writes task/, and pack that as the file `output`. Links give way to their content."""
    top = Path.cwd()
    if not _run(script, 0, {}):
        sys.exit(1)
    if not (top / "task").is_dir():
        sys.exit("Error: the script made no folder task/")
    with zipfile.ZipFile(top / "output", "w", strict_timestamps=False) as archive:
        for parent, _, names in os.walk(top / "task", followlinks=True):
            for path in (Path(parent, name) for name in names):
                if not path.is_file():
                    sys.exit(f"Error: {path.relative_to(top)} is a broken link, or no regular file")
                archive.write(path, path.relative_to(top / "task"))


def _parent(number: int) -> str:
    return "parent" if number == 1 else f"parent{number}"


def _run(code: str, seconds: float, names: dict[str, Any]) -> bool:
    """Run code, and return whether it worked. As in a notebook, the value of a last expression is printed.

    `seconds` may be 0, for no time limit but the sandbox's.
    """

    def stop(*_: object) -> None:
        raise TimeIsUp(f"the call was stopped at its time limit of {seconds:g} s")

    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names)
    linecache.cache[SOURCE] = (len(code), None, code.splitlines(keepends=True), SOURCE)
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    failure = ""
    try:
        try:
            tree = ast.parse(code, SOURCE)
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, SOURCE, "exec"), vars(module))
            if isinstance(last, ast.Expr):
                sys.displayhook(eval(compile(ast.Expression(last.value), SOURCE, "eval"), vars(module)))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except SystemExit as error:
        failure = f"SystemExit: {error.code}\n" if error.code else ""
    except BaseException as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename not in (__file__, ast.__file__)]
        failure = "".join(report.format())
    print(failure, end="", file=sys.stderr)
    vars(module).clear()  # This closes the files that it left open.
    gc.collect()
    return not failure


def _loader(inputs: Path, texts: list[str], parents: int) -> Callable[[int], tuple[Any, dict[str, Any]]]:
    def load_training(parent: int = 1) -> tuple[Any, dict[str, Any]]:
        """Return the `rows` and `features` that a parent's `fit` gets."""
        sys.path.append(str(inputs.parents[1]))  # The host puts the module beside the runner.
        stages = importlib.import_module("openmle_stages")
        rows = stages.read_rows(inputs / FOLDER, texts)
        listed = json.loads((inputs / FOLDER / "features.json").read_bytes()) if parents else [[]]
        features = {}
        for name in listed[parent - 1]:
            program, path = importlib.import_module(_parent(parent)), inputs / FOLDER / f"{parent}.{name}"
            prepare = getattr(program, f"prepare_{name}")
            features[name] = stages.load(path, program) if path.exists() else prepare(rows.copy())
        return rows, features

    return load_training


def _files(folder: Path) -> dict[Path, tuple[int, int]]:
    """Find the regular files, each with its size and the time of its last change."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    regular = (path for path in sorted(paths) if path.is_file() and not path.is_symlink())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in regular}


def _pictures(paths: list[Path]) -> list[str]:
    """Shrink the first pictures among these files, and give each as a JPEG in base64."""
    found = []
    for path in [path for path in paths if path.suffix.lower() in (".png", ".jpg", ".jpeg")][:MOST_PICTURES]:
        with suppress(Exception):  # It may be no picture, and a user's sandbox may lack Pillow.
            picture = importlib.import_module("PIL.Image").open(path).convert("RGB")
            picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
            picture.save(small := io.BytesIO(), "JPEG", quality=85)
            found.append(base64.b64encode(small.getvalue()).decode())
    return found


def _pack(folder: Path, sizes: dict[Path, int]) -> bytes:
    """Pack as many files as fit, the smallest first. The same files give the same bytes."""
    packed, lost = io.BytesIO(), []
    with zipfile.ZipFile(packed, "w") as archive:
        for number, path in enumerate(sorted(sizes, key=sizes.__getitem__)):
            name = str(path.relative_to(folder))
            if number < MOST_FILES and packed.tell() + sizes[path] <= MOST_BYTES:
                archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
            else:
                lost.append(name)
    if lost:
        limit = f"{MOST_BYTES >> 20} MB and {MOST_FILES} files"
        print(f"[{len(lost)} file(s) such as {lost[-1]} are not kept: the folder holds {limit}]")
    return packed.getvalue() if sizes else b""
