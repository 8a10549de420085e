"""Run a staged program's stages, each in an execution of its own that sees only what it may.

| Stage | Finds in input/ |
|---|---|
| prepare | Rows without labels, and their files |
| gather | Pieces of one feature |
| fit | The training rows with their labels, files and features |
| predict | The fitted model, and the query rows without labels, with their files and features |
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal

import numpy as np

from openmle_gym.dataset import Dataset
from openmle_gym.evaluation import staging
from openmle_gym.evaluation.input_folders import InputFolders
from openmle_gym.evaluation.staging import FOLDER, VARIABLE
from openmle_gym.predictions.labels import label_classes
from openmle_gym.rows import Rows
from openmle_gym.sandbox.base import Execution, Limits, Sandbox, Status
from openmle_gym.staged import cache
from openmle_gym.staged.source import StagedProgram
from openmle_gym.staged.times import StageTimes
from openmle_gym.task import Task

Check = Literal["", "quick", "thorough"]
"""How `predict` is tested for row independence, if at all."""
CELLS_AT_ONCE = 5_000_000
"""`predict` gets no more rows in one call than have this many cells."""


class StageFailed(Exception):
    """A stage failed by the program's fault. The run's `status` and `log` say how."""


def predict_arguments(task: Task, check: Check) -> dict[str, Any]:
    """Make the arguments of the predict stage."""
    classes = label_classes(task)
    return {
        "header": [task.id, *task.outputs],
        "classes": classes,
        "chunk": max(1, CELLS_AT_ONCE // (len(task.columns) + task.predicted_cells + len(classes))),
        "check": check,
        "arrays": task.array is not None,
    }


def run_stage(
    sandbox: Sandbox,
    code: str,
    links: Mapping[str, Path],
    limits: Limits,
    output: Path | None,
    arguments: Mapping[str, Any],
    inputs: Path,
) -> Execution:
    """Run the stage that `arguments` name, with `links` to its features and model in `inputs` meanwhile."""
    try:
        for name, path in links.items():
            os.link(path, inputs / FOLDER / name)
        return sandbox.run(code, inputs, limits, {VARIABLE: json.dumps(arguments)}, output)
    finally:
        for name in links:
            (inputs / FOLDER / name).unlink(missing_ok=True)


class StagedRun:
    """The executions of one program for one split. `times` and `log` grow with each.

    `folder` holds links to the features and the model while they are in use, so the cache may drop its own.
    """

    def __init__(
        self, sandbox: Sandbox, inputs: InputFolders, dataset: Dataset, program: StagedProgram, limits: Limits
    ) -> None:
        self._sandbox, self._inputs, self._dataset = sandbox, inputs, dataset
        self._program, self._limits = program, limits
        self._arrow = "pyarrow" in sandbox.environment.libraries
        self.folder = inputs.empty()
        self.model = self.folder / "model"
        self.times, self.log = StageTimes(), ""
        self.status: Status = "ok"

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def fit(self, rows: Rows) -> None:
        """Fit on these rows, and leave the pickle in `model`."""
        links = self._features(rows)
        self._on_rows(
            "fit", self._program.fit, rows, links, self._limits, self.model, seconds=self._limits.aim
        )

    def predict(self, rows: Rows, check: Check) -> bytes:
        """Predict these rows with `model`, and return submission.csv."""
        links = self._features(rows) | {"model": self.model}
        arguments = predict_arguments(self._dataset.task, check)
        execution = self._on_rows("predict", self._program.fit, rows, links, self._limits, None, **arguments)
        assert execution.submission is not None
        return execution.submission

    def prepare(self, name: str, rows: Rows) -> cache.Piece:
        """Call `prepare_NAME` on these rows, and add the piece to the cache."""
        rows, path = staging.shuffled(self._dataset, rows), self._new_file()
        limits = self._for_prepare()
        self._on_rows(
            "prepare", self._program.prepare[name], rows, {}, limits, path, name=name, limit=limits.seconds
        )
        cache.add(self._key(name), rows, path, is_piece=True)
        return cache.Piece(path, rows)

    def cached_features(self, rows: Rows) -> dict[str, Path]:
        """Get a file for each feature that the cache has for all of these rows, by name. None is computed."""
        rows, found = staging.shuffled(self._dataset, rows), {}
        for name in self._program.prepare:
            key = self._key(name)
            if cache.find(key, rows) or not len(cache.missing(cache.pieces(key), rows)):
                with suppress(StageFailed):
                    found[name] = self._feature(name, rows)
        return found

    def _features(self, rows: Rows) -> dict[str, Path]:
        if not self._program.prepare:
            return {}
        rows = staging.shuffled(self._dataset, rows)
        return {f"{name}.features": self._feature(name, rows) for name in self._program.prepare}

    def _feature(self, name: str, rows: Rows) -> Path:
        """Get a file with one feature of these rows and no others. Only what the cache lacks is computed."""
        key = self._key(name)
        if (found := cache.find(key, rows)) and (held := self._hold(found)):
            return held
        useful = (piece for piece in cache.pieces(key) if np.isin(piece.rows, rows).any())
        pieces = [cache.Piece(held, piece.rows) for piece in useful if (held := self._hold(piece.path))]
        if len(lacking := cache.missing(pieces, rows)):
            pieces.append(self.prepare(name, lacking))
            if len(lacking) == len(rows):
                return pieces[-1].path
        gathered = self._gather(name, pieces, rows)
        cache.add(key, rows, gathered, is_piece=False)
        return gathered

    def _gather(self, name: str, pieces: list[cache.Piece], rows: Rows) -> Path:
        """Join pieces in the sandbox, since only there may they be unpickled."""
        held = np.concatenate([piece.rows for piece in pieces])
        order = held.argsort(kind="stable")
        places, path = self.folder / "places.npy", self._new_file()
        np.save(places, order[held[order].searchsorted(rows)])
        places.chmod(0o644)
        links = {f"{number}.piece": piece.path for number, piece in enumerate(pieces)} | {places.name: places}
        arguments = {"stage": "gather", "count": len(pieces)}
        run = partial(
            run_stage, self._sandbox, self._program.prepare[name], links, self._for_prepare(), path, arguments
        )
        self._finish("prepare", self._inputs.run(self._dataset, "gather", staging.stage_nothing, run), name)
        return path

    def _on_rows(
        self,
        stage: str,
        code: str,
        rows: Rows,
        links: Mapping[str, Path],
        limits: Limits,
        output: Path | None,
        **arguments: Any,
    ) -> Execution:
        dataset, labelled = self._dataset, stage == "fit"
        texts = [] if self._arrow else staging.text_columns(dataset)
        execution = self._inputs.run(
            dataset,
            (labelled, blake2b(rows.tobytes()).digest()),
            partial(staging.stage_rows, dataset, rows, labelled=labelled, arrow=self._arrow),
            partial(
                run_stage,
                self._sandbox,
                code,
                links,
                limits,
                output,
                {"stage": stage, "texts": texts, **arguments},
            ),
        )
        self._finish(stage, execution, arguments.get("name", ""))
        return execution

    def _finish(self, stage: str, execution: Execution, name: str) -> None:
        """Count an execution, and raise if it failed."""
        self.times += StageTimes(**{stage: execution.seconds})
        self.status, failed = execution.status, execution.status != "ok"
        heading = f"[In {stage}{name and '_'}{name}]\n" if failed else ""
        self.log += ("\n" if heading and self.log[-1:].strip() else "") + heading + execution.log
        if failed:
            raise StageFailed

    def _for_prepare(self) -> Limits:
        return self._limits.model_copy(
            update={"seconds": self._limits.prepare_seconds or self._limits.seconds}
        )

    def _key(self, name: str) -> str:
        return cache.key(self._program.prepare[name], self._dataset.fingerprint, self._sandbox.environment)

    def _hold(self, path: Path) -> Path | None:
        """Link a cached file, unless it has just been dropped."""
        with suppress(FileNotFoundError):
            os.link(path, link := self._new_file())
            return link
        return None

    def _new_file(self) -> Path:
        return self.folder / os.urandom(8).hex()
