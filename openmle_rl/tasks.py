"""Load the tasks that a training command names, through their runs or directly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.overlap import Sketch
from openmle_evo.storage.reopening import reopen
from openmle_gym.dataset import Dataset
from openmle_gym.loading.load import load
from openmle_gym.source import Source


@dataclass
class TrainingTask:
    """A dataset to train or evaluate on, with the runs that were made on it."""

    source: Source
    dataset: Dataset
    runs: list[Path] = field(default_factory=list)
    private: bool = False
    """Whether any of the runs is."""

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of_task(self.source, self.dataset)


def runs_named(path: Path) -> list[Path]:
    """List the runs in a run, batch, ablation or tuning, or in a folder of such. A task has none."""
    if output_folder.kind_of(path):
        return runs_in([path])
    return (
        []
        if (path / "task.toml").exists()
        else runs_in(filter(output_folder.kind_of, sorted(path.glob("*"))))
    )


def load_tasks(given: Iterable[Source]) -> list[TrainingTask]:
    """Load one task for each distinct dataset. A source that names runs stands for their tasks."""
    found: dict[str, TrainingTask] = {}
    for source in given:
        runs = runs_named(Path(source.task))
        for task in map(of_run, runs) if runs else [TrainingTask(source, load(source))]:
            known = found.setdefault(task.dataset.fingerprint, task)
            known.runs = list(dict.fromkeys(known.runs + task.runs))
            known.private |= task.private
    return list(found.values())


def of_run(run: Path) -> TrainingTask:
    """Load the task that a run searched."""
    with Journal.read(run) as journal:
        found = reopen(journal)
        return TrainingTask(found.source, found.dataset, [run], journal.settings.private)


def by_fingerprint(runs: Iterable[Path]) -> dict[str, list[Path]]:
    """Group runs by the fingerprint of their data."""
    found: dict[str, list[Path]] = {}
    for run in runs:
        with Journal.read(run) as journal:
            found.setdefault(journal.fingerprint, []).append(run)
    return found


def sketches(tasks: Sequence[str]) -> list[Sketch]:
    """Sketch the data of tasks or runs, to detect overlap. A run's data need not be at hand."""
    found = []
    for task in tasks:
        if runs := runs_named(Path(task)):
            found += [Sketch.of_run(first) for first, *_ in by_fingerprint(runs).values()]
        else:
            source = Source(task=task)
            found.append(Sketch.of_task(source, load(source)))
    return found
