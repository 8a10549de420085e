"""A run's ensemble, and its predictions for new rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from openmle.inference.run_sandbox import RunSandbox
from openmle.inference.sandboxed import SandboxedModels, Unloadable
from openmle_evo import output_folder, sizing
from openmle_evo.journal import Journal
from openmle_evo.records.result import Result
from openmle_evo.search.clock import duration
from openmle_evo.storage.inputs import Inputs, stored_inputs
from openmle_gym.errors import InputError
from openmle_gym.inference.ensemble import Ensemble
from openmle_gym.inference.member import Member
from openmle_gym.inference.new_rows import NewRows
from openmle_gym.inference.output import check_out
from openmle_gym.inference.refitting import Refitting
from openmle_gym.sandbox.base import Environment, Limits, Sandbox
from openmle_gym.staged.source import parse
from openmle_gym.staged.standalone import standalone
from openmle_gym.system.logs import logger
from openmle_gym.tables.frames import DataFrame

if TYPE_CHECKING:
    from openmle.inference.training import Training

T = TypeVar("T")
DEFAULT_FIT_SECONDS = 60.0


@dataclass(frozen=True)
class Predictor:
    """A run's ensemble with its programs. `training` is loaded only if something needs it."""

    folder: Path
    data: Path | None
    """Where the task's files are now, if they were moved."""
    ensemble: Ensemble
    programs: dict[int, str]
    """By node, its program in a form that also runs by itself."""
    fit_seconds: float
    hidden: tuple[Path, ...]
    environment: Environment
    result: Result
    training: "Training | None"

    @classmethod
    def of(cls, folder: Path, data: Path | None = None, *, best_only: bool = False) -> "Predictor":
        """Load a run's ensemble, or only the member with the best score."""
        with Journal.read(folder) as journal:
            if not (result := journal.result):
                raise InputError(f"{folder} has no working program yet.")
            if best_only and len(result.members) > 1:
                result = _best_only(journal, result)
            codes = {id: journal.code(id) for id in result.members}
            environment = journal.brief(journal.move(next(iter(codes))).brief).environment
            inputs, training = stored_inputs(journal), None
            fit_seconds = journal.fit_seconds or DEFAULT_FIT_SECONDS
            if inputs:
                inputs, side_files = inputs.relocated(journal, data), inputs.side_files(folder)
            else:
                training = _training(journal, result, data)
                inputs = Inputs.of(training.dataset)
                side_files = {name: training.dataset.files[name] for name in training.dataset.extras}
        schema, members = inputs.intake, []
        for id, weight in result.members.items():
            models = result.models.get(id, ())
            if not all(_holds(folder, Path(path)) for path in models):
                logger.info(f"The fitted model of node {id} is missing from {folder}, so it is refitted.")
                models = ()
            members.append(Member(node=id, weight=weight, models=models))
        programs = {
            id: standalone(
                code,
                schema.task,
                schema.texts,
                result.long_fits.get(id, fit_seconds),
                result.member_rules.get(id),
                member=True,
            )
            for id, code in codes.items()
        }
        ensemble = Ensemble(schema, tuple(members), result.calibration, result.rule, side_files)
        found = cls(
            folder,
            data,
            ensemble,
            programs,
            fit_seconds,
            inputs.hidden,
            environment,
            result,
            training,
        )
        return found.with_training() if ensemble.unfitted else found

    def with_training(self) -> "Predictor":
        """Load the training data, so that any member can be refitted."""
        with Journal.read(self.folder) as journal:
            training = self.training or _training(journal, self.result, self.data)
        dataset = training.dataset
        schema = self.ensemble.schema
        if schema.folder:
            schema = schema.model_copy(update={"folder": dataset.reading.folder})
        members = tuple(map(training.with_checks, self.ensemble.members))
        ensemble = replace(self.ensemble, schema=schema, members=members)
        return replace(self, ensemble=ensemble, hidden=dataset.hidden, training=training)

    def check_out(self, out: Path, new: Path | DataFrame) -> None:
        """Refuse an output that cannot be written, or would replace an input or a part of the run."""
        models = (path for member in self.ensemble.members for path in member.models)
        own = (self.folder / name for name in (output_folder.JOURNAL, output_folder.BEST, *models))
        given = [new] if isinstance(new, Path) else []
        check_out(out, [*given, *self.hidden, *own, *self.ensemble.side_files.values()])

    def predict(
        self, new: Path | DataFrame, box: RunSandbox, consume: Callable[[Iterator[pa.Table]], T]
    ) -> T:
        """Pass the predictions to `consume`, in chunks. It is called again if a model proves unloadable."""
        ensemble = replace(self.ensemble, schema=self.ensemble.schema.model_copy(update=box.reading))
        predictor = replace(self, ensemble=ensemble)
        while True:
            try:
                return consume(predictor._chunks(new, box))
            except Unloadable as error:
                predictor = predictor._refitting(error)

    def checked(self, box: RunSandbox) -> "Predictor":
        """Load each fitted model in the sandbox. A member with one that does not load is to be refitted."""
        if not (fitted := [member for member in self.ensemble.members if member.models]):
            return self
        try:
            predictor, models = self, self._models(box)
        except InputError as error:
            logger.info(f"The fitted models are not checked. {error.problem}")
            return self
        for member in fitted:
            try:
                models.check(member)
            except Unloadable as error:
                predictor = predictor._refitting(error)
        return predictor

    def _chunks(self, new: Path | DataFrame, box: RunSandbox) -> Iterator[pa.Table]:
        models = cache(lambda: self._models(box))

        def fitted(
            rows: NewRows, batch: pa.Table, members: Sequence[Member]
        ) -> Iterator[tuple[Member, bytes]]:
            return models().predict(rows, batch, members)

        def refitting(rows: NewRows) -> Refitting:
            training, members = self.training, self.ensemble.unfitted
            assert training
            seconds = training.seconds(members, len(rows.table))
            seconds += sum((1 + each.checked) * self.result.long_fits.get(each.node, 0) for each in members)
            logger.info(
                f"Refitting {len(members)} program(s) on {rows.schema.task.rows:,} rows to predict "
                f"{len(rows.table):,}: about {duration(round(seconds))}."
            )
            for note in training.notes:
                logger.info(note)
            return training.refitting(rows, self.programs, *self._open(box, 10 * seconds))

        return self.ensemble.predict(new, fitted, refitting)

    def _open(self, box: RunSandbox, seconds: float = 0) -> tuple[Sandbox, Limits]:
        """Give the sandbox, and limits that allow at least these seconds unless the user has set one."""
        sandbox, memory = box.open(self.hidden, self.training.dataset.nbytes if self.training else 0)
        most = box.settings.timeout or max(sizing.LONGEST_UNBUDGETED, seconds)
        return sandbox, Limits(
            seconds=most, memory=memory, disk=box.settings.disk, fit_seconds=self.fit_seconds
        )

    def _models(self, box: RunSandbox) -> SandboxedModels:
        programs = {id: staged for id, code in self.programs.items() if (staged := parse(code))}
        return SandboxedModels(*self._open(box), self.ensemble, programs, self.folder)

    def _refitting(self, error: Unloadable) -> "Predictor":
        logger.info(f"{error}. It is refitted.")
        members = tuple(
            member.model_copy(update={"models": ()}) if member.node == error.member.node else member
            for member in self.ensemble.members
        )
        return replace(self, ensemble=replace(self.ensemble, members=members)).with_training()


def _best_only(journal: Journal, result: Result) -> Result:
    """Cut the ensemble to its member with the best score. The blend's calibration and estimate go too."""
    task = journal.task
    best = max(result.members, key=lambda id: task.fitness(journal.node(id).score or 0))
    alone = {"members": {best: 1.0}, "rule": result.member_rules.get(best)}
    return result.model_copy(update=alone | {"calibration": None, "estimate": None})


def _holds(run: Path, path: Path) -> bool:
    """Whether the run has this file. A run from elsewhere must not get other files into an export."""
    return not path.is_absolute() and ".." not in path.parts and (run / path).is_file()


def _training(journal: Journal, result: Result, data: Path | None) -> "Training":
    from openmle.inference.training import Training  # Fitted models need none of the importers.

    return Training.of(journal, result.members, data)
