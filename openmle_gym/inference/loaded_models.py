"""Run an export's fitted models in this process, where they stay loaded."""

import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from openmle_gym.inference.ensemble import Ensemble
from openmle_gym.inference.member import Member, MemberError, failure
from openmle_gym.inference.new_rows import NewRows
from openmle_gym.predictions.labels import label_classes
from openmle_gym.staged import stages
from openmle_gym.staged.source import parse
from openmle_gym.tables.io import TEXT, csv_bytes

WORKING_FOLDER: threading.RLock = vars(sys).setdefault("_openmle_working_folder", threading.RLock())
"""A process has one working folder, so all exports share this lock, though each has a copy of this module."""
HASHES = re.compile(r"(?<![\w.])hash\(")


@dataclass(frozen=True)
class _Loaded:
    program: ModuleType
    prepare: dict[str, ModuleType]
    models: list[Any]


class LoadedModels:
    """The programs and fitted models of the export in `folder`. `failures` says which did not load, and why.

    Programs that read files run in a temporary working folder, one call at a time.
    """

    def __init__(self, folder: Path, ensemble: Ensemble) -> None:
        self._folder, self._ensemble = folder, ensemble
        self._members = [member for member in ensemble.members if member.models]
        self._programs = {m.node: parse(program_path(folder, m).read_text("utf-8")) for m in self._members}
        self._names: list[str] = []
        self._work: Path | None = None
        self._refreshed = False
        self._loaded: dict[int, _Loaded] = {}
        self.failures: dict[int, str] = {}
        weakref.finalize(self, _forget, self._names)
        schema = ensemble.schema
        sample = any("sample_submission" in program.whole for program in self._programs.values() if program)
        if self._members and (schema.files or schema.side_files or sample):
            self._work = Path(tempfile.mkdtemp())
            weakref.finalize(self, shutil.rmtree, self._work, ignore_errors=True)
            (self._work / "input").mkdir()
            header = [schema.task.id, *schema.task.outputs]
            empty = pa.table([pa.array([], TEXT)] * len(header), header)
            (self._work / "input" / "sample_submission.csv").write_bytes(csv_bytes(empty))
            self._link_side_files(self._work / "input")
        with self._in_folder():
            self._load()

    def predict(
        self, rows: NewRows, batch: pa.Table, members: Sequence[Member]
    ) -> list[tuple[Member, bytes]]:
        """Give each model's submission. Members whose `prepare_NAME` is the same code share its result."""
        task, frame = rows.schema.task, batch.to_pandas(use_threads=False)
        places, header, arrays = np.arange(len(frame)), [task.id, *task.outputs], task.array is not None
        prepared: dict[tuple[str, ModuleType], Any] = {}
        submissions, classes = [], label_classes(task)
        with self._in_folder(), self._staged(rows, batch):
            for member in members:
                try:
                    loaded = self._loaded[member.node]
                    for name, module in (pair for pair in loaded.prepare.items() if pair not in prepared):
                        value = getattr(module, f"prepare_{name}")(frame.copy())
                        prepared[name, module] = stages.entries(value, len(frame), f"prepare_{name}")
                    for model in loaded.models:
                        # Copies, since a program may change what it is given.
                        own = {
                            pair[0]: stages.take(prepared[pair], places) for pair in loaded.prepare.items()
                        }
                        value = loaded.program.predict(model, frame.copy(), own)
                        values = stages.predictions(value, len(frame), task.outputs, arrays, classes)
                        submissions.append((member, stages.submission(places, values, header, classes)))
                except Exception as error:
                    raise failure(member, _cause(error)) from error
        return submissions

    def _load(self) -> None:
        _forget(self._names)
        shared: dict[str, ModuleType] = {}
        for member in self._members:
            path, staged = program_path(self._folder, member), self._programs[member.node]
            if staged is None:
                raise MemberError(
                    f"{path} is no longer a staged program, so its fitted model cannot be used."
                )
            try:
                program = self._module(staged.fit, str(path))
                for code in staged.prepare.values():
                    shared[code] = shared.get(code) or self._module(code, f"<{path.name}>")
                models = [stages.load(self._folder / name, program) for name in member.models]
            except Exception as error:
                self.failures[member.node] = _cause(error)
            else:
                prepare = {name: shared[code] for name, code in staged.prepare.items()}
                self._loaded[member.node] = _Loaded(program, prepare, models)

    def _module(self, code: str, file: str) -> ModuleType:
        """Run code as a module, under a name that no other program in this process has."""
        module = ModuleType(f"{stages.MODULE}_{os.urandom(8).hex()}")
        module.__file__ = str((self._work or self._folder) / f"{stages.MODULE}.py")
        sys.modules[module.__name__] = module
        self._names.append(module.__name__)
        exec(compile(code, file, "exec"), vars(module))
        return module

    @contextmanager
    def _in_folder(self) -> Iterator[None]:
        if self._work is None:
            yield
            return
        with WORKING_FOLDER, chdir(self._work):
            before, os.environ["DATA_DIR"] = os.environ.get("DATA_DIR"), str(self._work / "input")
            try:
                yield
            finally:
                del os.environ["DATA_DIR"]
                os.environ.update({} if before is None else {"DATA_DIR": before})

    @contextmanager
    def _staged(self, rows: NewRows, batch: pa.Table) -> Iterator[None]:
        """Put the rows' own files and side rows into input/, for the length of the block."""
        if self._work is None:
            yield
            return
        inputs, fresh = self._work / "input", any(side.fresh is not None for side in rows.sides)
        if fresh or self._refreshed:
            self._refreshed = True
            self._link_side_files(inputs)
            for side in rows.sides:
                side.refresh(inputs)
            self._load()  # A program may have read a side table once and for all.
            self._refreshed = fresh
        try:
            rows.stage_files(batch, inputs)
            yield
        finally:
            shutil.rmtree(inputs / "test", ignore_errors=True)

    def _link_side_files(self, inputs: Path) -> None:
        for name, path in self._ensemble.side_files.items():
            (inputs / name).parent.mkdir(parents=True, exist_ok=True)
            (inputs / name).unlink(missing_ok=True)
            (inputs / name).symlink_to(path)


def program_path(folder: Path, member: Member) -> Path:
    return folder / "members" / f"node_{member.node}.py"


def needs_hash_seed(folder: Path, ensemble: Ensemble) -> bool:
    """Whether a fitted member calls `hash`, which here gives other numbers for strings than in the search."""
    paths = (program_path(folder, member) for member in ensemble.members if member.models)
    return bool(sys.flags.hash_randomization) and any(
        HASHES.search(path.read_text("utf-8")) for path in paths
    )


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _forget(names: list[str]) -> None:
    while names:
        sys.modules.pop(names.pop(), None)
