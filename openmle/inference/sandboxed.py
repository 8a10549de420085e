"""Run an ensemble's fitted models in a sandbox. OpenMLE's own process never loads one."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from openmle_gym.evaluation import staging
from openmle_gym.evaluation.evaluator import with_room
from openmle_gym.evaluation.staged_run import predict_arguments, run_stage
from openmle_gym.inference.ensemble import Ensemble
from openmle_gym.inference.member import Member, MemberError, failure
from openmle_gym.inference.new_rows import NewRows
from openmle_gym.sandbox.base import Execution, Limits, Sandbox, last_line
from openmle_gym.staged.source import StagedProgram
from openmle_gym.system import atomic


class Unloadable(MemberError):
    """One of a member's fitted models is gone or cannot be loaded."""

    def __init__(self, member: Member, cause: object) -> None:
        super().__init__(f"The fitted model of node {member.node} cannot be loaded: {cause}")
        self.member = member


class SandboxedModels:
    """Predicts with the models in a run's folder. Each stage is an execution of its own, as in the search."""

    def __init__(
        self,
        sandbox: Sandbox,
        limits: Limits,
        ensemble: Ensemble,
        programs: Mapping[int, StagedProgram],
        run: Path,
    ) -> None:
        self._sandbox, self._limits, self._ensemble = sandbox, limits, ensemble
        self._programs, self._run = programs, run
        self._folder = Path(tempfile.mkdtemp(dir=sandbox.scratch))
        self._held: dict[Path, Path] = {}

    def predict(
        self, rows: NewRows, batch: pa.Table, members: Sequence[Member]
    ) -> Iterator[tuple[Member, bytes]]:
        """Yield each model's submission. Members whose `prepare_NAME` is the same code share its result."""
        schema, arrow = rows.schema, "pyarrow" in self._sandbox.environment.libraries
        limits = with_room(self._limits, schema.task, len(batch))
        common = {"texts": [field.name for field in batch.schema if not pa.types.is_primitive(field.type)]}
        inputs, prepared = self._new_inputs(), dict[tuple[str, str], Path]()
        try:
            staging.write_table(batch, inputs, arrow=arrow)
            rows.stage_files(batch, inputs)
            for side in rows.sides:
                side.refresh(inputs)
            for member in members:
                program = self._programs[member.node]
                for name, code in (pair for pair in program.prepare.items() if pair not in prepared):
                    prepared[name, code] = output = self._new_file()
                    arguments = {"stage": "prepare", "name": name, "limit": limits.seconds, "checked": False}
                    _check(
                        member, run_stage(self._sandbox, code, {}, limits, output, common | arguments, inputs)
                    )
                links = {f"{name}.features": prepared[name, code] for name, code in program.prepare.items()}
                predicting: dict[str, Any] = (
                    {"stage": "predict"} | common | predict_arguments(schema.task, "")
                )
                for model in self._models(member):
                    own = links | {"model": model}
                    execution = run_stage(self._sandbox, program.fit, own, limits, None, predicting, inputs)
                    if execution.submission is None:
                        self.check(member)
                    yield member, _check(member, execution)
        finally:
            shutil.rmtree(inputs, ignore_errors=True)
            for path in prepared.values():
                path.unlink(missing_ok=True)

    def check(self, member: Member) -> None:
        """Raise `Unloadable` unless all of the member's models load."""
        inputs, code = self._new_inputs(), self._programs[member.node].fit
        staging.stage_nothing(inputs)
        for model in self._models(member):
            arguments = (self._limits, self._new_file(), {"stage": "load"}, inputs)
            execution = run_stage(self._sandbox, code, {"model": model}, *arguments)
            # With more time or memory it may load, and a refit would need more still.
            if execution.status not in ("ok", "timeout", "out_of_memory"):
                raise Unloadable(member, last_line(execution.status, execution.log))

    def _models(self, member: Member) -> list[Path]:
        try:
            return [self._hold(self._run / path) for path in member.models]
        except (FileNotFoundError, PermissionError) as error:
            raise Unloadable(member, error) from error

    def _new_inputs(self) -> Path:
        """Make a folder with the side files and the sample submission's header."""
        inputs = Path(tempfile.mkdtemp(dir=self._sandbox.scratch))
        staging.write_header(self._ensemble.schema.task, inputs)
        for name, path in self._ensemble.side_files.items():
            (inputs / name).parent.mkdir(parents=True, exist_ok=True)
            atomic.link(self._hold(path), inputs / name)
        for folder, _, _ in os.walk(inputs):
            Path(folder).chmod(0o755)
        return inputs

    def _hold(self, path: Path) -> Path:
        """Link or copy a file into the sandbox's file system, where a search under way cannot drop it."""
        if path not in self._held:
            atomic.link(path, link := self._new_file())
            self._held[path] = link
        return self._held[path]

    def _new_file(self) -> Path:
        return self._folder / os.urandom(8).hex()


def _check(member: Member, execution: Execution) -> bytes:
    """Return what an execution submitted, or raise its failure."""
    if execution.status != "ok":
        raise failure(member, last_line(execution.status, execution.log))
    return execution.submission or b""
