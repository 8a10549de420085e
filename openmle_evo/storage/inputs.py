"""Keep in a run what reading new rows takes, so that its fitted models predict without the training data."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage import relocation
from openmle_gym.dataset import Dataset
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.schema import infer_schema
from openmle_gym.record import Record
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger


class Inputs(Record):
    """A run's input schema, and the user's own files, which no sandbox may reach and no output replace."""

    intake: InputSchema
    hidden: tuple[Path, ...]
    folder: Path | None
    """That of `intake`, which does not store it."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Inputs":
        schema = infer_schema(dataset)
        return cls(intake=schema, hidden=dataset.hidden, folder=schema.folder)

    def relocated(self, journal: Journal, data: Path | None) -> "Inputs":
        """Follow the user's files to where they seem to be now. They need not be anywhere."""
        source, folder = relocation.present(journal.source, journal.folder, data), self.folder
        if source == journal.source:
            return self.model_copy(update={"intake": self.intake.model_copy(update={"folder": folder})})
        task = Path(source.task)
        intake = self.intake.model_copy(
            update={"folder": folder and (task if task.is_dir() else task.parent)}
        )
        moved = filter(None, (task, source.test, source.sample, source.answers))
        return self.model_copy(update={"intake": intake, "hidden": (*self.hidden, *moved)})

    def side_files(self, run: Path) -> dict[str, Path]:
        """Say where the run keeps each side file."""
        folder = run / output_folder.SIDE_FILES
        return {name: folder / Path(copy).name for name, copy in self.intake.side_files.items()}


def stored_inputs(journal: Journal) -> Inputs | None:
    """Read what `keeping_inputs` kept. None if the run is older than that, or has lost a side file."""
    inputs = journal.record("inputs", Inputs)
    return inputs if inputs and all(map(Path.is_file, inputs.side_files(journal.folder).values())) else None


@asynccontextmanager
async def keeping_inputs(journal: Journal, dataset: Dataset) -> AsyncIterator[None]:
    """Keep the schema in the journal and the side files beside it, in the background while the block runs."""

    async def keep() -> None:
        try:
            journal.set(inputs=await asyncio.to_thread(_link_files, dataset, journal.folder))
        except OSError as error:
            logger.info(f"The side files could not be kept, so predicting will need the task's own: {error}")

    stored = stored_inputs(journal)
    keeping = None if stored and stored.hidden == dataset.hidden else asyncio.create_task(keep())
    try:
        yield
    finally:
        if keeping:
            await keeping


def _link_files(dataset: Dataset, run: Path) -> Inputs:
    inputs = Inputs.of(dataset)
    for name, path in inputs.side_files(run).items():
        if not path.is_file():
            path.parent.mkdir(exist_ok=True)
            atomic.link(dataset.files[name], path)
    return inputs
