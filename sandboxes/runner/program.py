"""Make a forked child behave as `python program.py` does, less the slow teardown of every library."""

import atexit
import builtins
import gc
import io
import os
import signal
import sys
import threading
import traceback
import types
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NoReturn

from .libc import LIBC
from .warm import reseed

FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
STAGES, STAGE = "openmle_stages", "OPENMLE_STAGE"
"""The module that calls a staged program, which the host puts beside the runner, and its variable."""
LAUNCHER = compile(f"import {STAGES}; {STAGES}.main()", "<stage>", "exec")


def run(script: Path, staged: bool) -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reseed()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(script))
    if not staged:
        vars(main).update(__file__=str(script), __loader__=loader, __builtins__=builtins, __cached__=None)
    sys.argv = [script.name]
    sys.path.insert(0, str(script.parent))
    code = _execute(script, main, staged)
    try:
        if not staged:  # A stage has written its result by now.
            _finish(main)
    finally:
        os._exit(code)


def _execute(script: Path, main: types.ModuleType, staged: bool) -> int:
    try:
        exec(LAUNCHER if staged else compile(script.read_bytes(), str(script), "exec"), vars(main))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        report = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
        report(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _finish(main: types.ModuleType) -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # The parent's objects are frozen, so both passes see only what the program made.
    for stream in [item for item in gc.get_objects() if issubclass(type(item), FILES)]:
        with suppress(OSError, ValueError):
            stream.flush()
    for name in reversed(list(vars(main))):
        vars(main)[name] = None
    gc.collect()
    LIBC.fflush(None)
