"""Load the tasks that a training command names, through their runs, a corpus or directly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import ValidationError

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.overlap import Sketch
from openmle_evo.storage.reopening import reopen
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.record import Record
from openmle_gym.sandbox.weights import for_task
from openmle_gym.source import Source

INDEX = "corpus.json"


class CorpusTask(Record):
    """What training must know of a corpus's task before it loads it."""

    folder: str
    """Within the corpus, as PART/NAME."""
    sketch: Sketch
    nbytes: int


class CorpusIndex(Record):
    tasks: tuple[CorpusTask, ...]


@dataclass
class TrainingTask:
    """A dataset to train or evaluate on, with the runs that were made on it.

    One that a corpus's index describes is loaded only when its `dataset` is first used.
    """

    source: Source
    known: Dataset | CorpusTask
    runs: list[Path] = field(default_factory=list)
    private: bool = False
    """Whether any of the runs is."""

    @cached_property
    def dataset(self) -> Dataset:
        if isinstance(self.known, Dataset):
            return self.known
        if (dataset := load(self.source)).fingerprint != self.fingerprint:
            raise InputError(f"{self.source.task} has changed since its corpus was built. Build it again.")
        return dataset

    @cached_property
    def sketch(self) -> Sketch:
        return (
            Sketch.of_task(self.source, self.known) if isinstance(self.known, Dataset) else self.known.sketch
        )

    @property
    def fingerprint(self) -> str:
        return (self.known if isinstance(self.known, Dataset) else self.known.sketch).fingerprint

    @property
    def hidden(self) -> tuple[Path, ...]:
        """What a sandbox must keep out of reach."""
        data = self.known.hidden if isinstance(self.known, Dataset) else [Path(self.source.task).parents[1]]
        return (*self.runs, *data)

    @property
    def weights(self) -> tuple[str, ...]:
        """The pretrained models that its programs may use. A corpus's tables are solved without any."""
        return tuple(for_task(self.known.task)) if isinstance(self.known, Dataset) else ()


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
    """Give a task for each distinct dataset. A source may name runs, or a part of a corpus."""
    found: dict[str, TrainingTask] = {}
    for source in given:
        listed = _in_corpus(source)
        runs = [] if listed else runs_named(Path(source.task))
        for task in listed or (map(of_run, runs) if runs else [TrainingTask(source, load(source))]):
            known = found.setdefault(task.fingerprint, task)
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
            found += [one.sketch for one in load_tasks([Source(task=task)])]
    return found


def _in_corpus(source: Source) -> list[TrainingTask]:
    """List the tasks that a source names, if it is a part of a corpus or one of its tasks."""
    path = Path(source.task).resolve()
    if (path / INDEX).is_file():
        raise InputError(
            f"{source.task} is a whole corpus. Name a part: {path / 'train'} or {path / 'held-out'}."
        )
    root = next((folder for folder in path.parents[:2] if (folder / INDEX).is_file()), None)
    if root is None:
        return []
    index, within = (
        _index(root / INDEX, (root / INDEX).stat().st_mtime_ns),
        f"{path.relative_to(root).as_posix()}/",
    )
    tasks = []
    for task in (task for task in index.tasks if f"{task.folder}/".startswith(within)):
        own = source.model_copy(update={"task": str(root / task.folder)})
        if Path(own.task).is_dir():  # Any option changes how it is read, and so what the index says of it.
            tasks.append(TrainingTask(own, task if own == Source(task=own.task) else load(own)))
    return tasks


@lru_cache(maxsize=4)
def _index(file: Path, modified: int) -> CorpusIndex:
    try:
        return CorpusIndex.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file} is damaged. Build the corpus again with `openmle task corpus`.") from None
