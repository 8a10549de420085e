"""The tasks that a command names, through their runs or directly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from openmle_evo import folders
from openmle_evo.journal import Journal
from openmle_gym.dataset import Dataset
from openmle_gym.load import load
from openmle_gym.source import Source


@dataclass
class Subject:
    source: Source
    dataset: Dataset
    runs: list[Path] = field(default_factory=list)


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run, or else the runs that it holds, as a batch does."""
    if (folder / folders.JOURNAL).is_file():
        return [folder]
    return sorted(path.parent for path in folder.glob(f"*/{folders.JOURNAL}"))


def subjects(given: Iterable[Source]) -> list[Subject]:
    """One for each distinct dataset. A source that names a run or a batch stands for its tasks."""
    found: dict[str, Subject] = {}
    for source in given:
        runs = runs_in(Path(source.task))
        for subject in map(of_run, runs) if runs else [Subject(source, load(source))]:
            known = found.setdefault(subject.dataset.fingerprint, subject)
            known.runs = list(dict.fromkeys(known.runs + subject.runs))
    return list(found.values())


def of_run(run: Path) -> Subject:
    with Journal.read(run) as journal:
        dataset = load(journal.source)
        journal.refuse_changed_data(dataset.fingerprint)
        return Subject(journal.source, dataset, [run])


def fingerprints(tasks: Sequence[str]) -> set[str]:
    """A run's is read from its journal, so its data need not be at hand."""
    found = set()
    for task in tasks:
        runs = runs_in(Path(task))
        for run in runs:
            with Journal.read(run) as journal:
                found.add(journal.get("fingerprint"))
        if not runs:
            found.add(load(Source(task=task)).fingerprint)
    return found
