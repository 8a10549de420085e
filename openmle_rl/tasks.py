"""The tasks that a command names, through their runs or directly."""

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
    source: Source
    dataset: Dataset
    runs: list[Path] = field(default_factory=list)
    private: bool = False
    """Whether any of the runs is."""

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of_task(self.source, self.dataset)


def runs_named(path: Path) -> list[Path]:
    """Those of a run, a batch, an ablation or a tuning, or of a folder of such. A task names none."""
    if output_folder.kind_of(path):
        return runs_in([path])
    return (
        []
        if (path / "task.toml").exists()
        else runs_in(filter(output_folder.kind_of, sorted(path.glob("*"))))
    )


def subjects(given: Iterable[Source]) -> list[TrainingTask]:
    """One for each distinct dataset. A source that names runs stands for their tasks."""
    found: dict[str, TrainingTask] = {}
    for source in given:
        runs = runs_named(Path(source.task))
        for subject in map(of_run, runs) if runs else [TrainingTask(source, load(source))]:
            known = found.setdefault(subject.dataset.fingerprint, subject)
            known.runs = list(dict.fromkeys(known.runs + subject.runs))
            known.private |= subject.private
    return list(found.values())


def of_run(run: Path) -> TrainingTask:
    with Journal.read(run) as journal:
        found = reopen(journal)
        return TrainingTask(found.source, found.dataset, [run], journal.settings.private)


def by_fingerprint(runs: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for run in runs:
        with Journal.read(run) as journal:
            found.setdefault(journal.fingerprint, []).append(run)
    return found


def sketches(tasks: Sequence[str]) -> list[Sketch]:
    """Of tasks or runs. A run's data need not be at hand."""
    found = []
    for task in tasks:
        if runs := runs_named(Path(task)):
            found += [Sketch.of_run(first) for first, *_ in by_fingerprint(runs).values()]
        else:
            source = Source(task=task)
            found.append(Sketch.of_task(source, load(source)))
    return found
