"""Batches: the runs that a command stands for. Several tasks or seeds make a folder of ordinary runs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import Field, PositiveInt

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Budgets, Compute, Settings
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.source import Source

SHARED = (*Budgets.model_fields, *Compute.model_fields, "seed", "seeds", "parallel")
"""The settings that are the batch's, whatever an arm's say."""

Contrast = dict[str, int]
"""A comparison of arms. By arm: 1 if its outcome is added, and -1 if it is subtracted."""


def folder_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name)


class RunSpec(Record):
    """One run of a batch. `folder` is relative to the batch's, and empty for a run that is by itself."""

    folder: str
    source: Source
    seed: int
    arm: str = ""
    evals: int | None = None
    """In place of the batch's."""


class Batch(Record):
    """The runs of a command, in `orders`, and the settings that they share."""

    format: int = 1
    settings: Settings
    orders: tuple[RunSpec, ...]
    ranked: tuple[str, ...] = ()
    """The tasks that have a leaderboard, and so count towards the medal rate."""
    arms: dict[str, Settings] = Field(default_factory=dict)
    contrasts: dict[str, Contrast] = Field(default_factory=dict)
    """An ablation has these and `arms`, both by name."""
    shares: PositiveInt = 1
    """A run gets one of so many equal shares of the caps on tokens and money, which keeps arms alike."""

    @property
    def single(self) -> bool:
        """Whether it is a lone run, which uses the output folder itself."""
        return not self.orders[0].folder

    @classmethod
    def of(cls, sources: Sequence[Source], settings: Settings) -> "Batch":
        """Make the batch for these tasks, or a lone run for one task and one seed."""
        if len(sources) == settings.seeds == 1:
            return cls(settings=settings, orders=(RunSpec(folder="", source=sources[0], seed=settings.seed),))
        return cls.many(sources, settings)

    @classmethod
    def many(cls, sources: Sequence[Source], settings: Settings) -> "Batch":
        """Make a batch with a folder for each task and seed."""
        names: Counter[str] = Counter()
        orders = []
        for source in sources:
            name = folder_name(Path(source.task).stem)
            names[name] += 1
            name += f".{names[name]}" if names[name] > 1 else ""
            seeds = range(settings.seed, settings.seed + settings.seeds)
            orders += [RunSpec(folder=f"{name}.seed{seed}", source=source, seed=seed) for seed in seeds]
        # Seed by seed, so that an unfinished batch has touched every task.
        return cls(settings=settings, orders=tuple(sorted(orders, key=lambda spec: spec.seed))).sharing()

    @classmethod
    def open(cls, folder: Path) -> "Batch":
        """Read the batch, ablation or lone run in a folder."""
        if output_folder.kind_of(folder) in ("batch", "ablation"):
            return cls.model_validate_json((folder / output_folder.BATCH).read_bytes())
        if output_folder.kind_of(folder) == "tuning":
            raise InputError(
                f"{folder} is a tuning. Its searches are in the folders under {folder / 'runs'}."
            )
        with Journal.read(folder) as journal:
            return cls.of([journal.source], journal.settings)

    def sharing(self) -> "Batch":
        """Return a copy that shares the caps among those of its runs that use a language model."""
        spenders = sum(bool(self.arms.get(spec.arm, self.settings).language_models) for spec in self.orders)
        return self.model_copy(update={"shares": spenders or 1})

    def settings_for(self, spec: RunSpec) -> Settings:
        """Give one run's settings: its arm's, with its seed and its share of the caps."""
        shared = {name: getattr(self.settings, name) for name in SHARED}
        caps = self.settings.caps(self.shares)
        own = {"seed": spec.seed, "seeds": 1, "parallel": 1, "evals": spec.evals or self.settings.evals}
        return self.arms.get(spec.arm, self.settings).model_copy(update=shared | caps | own)


def runs_in(paths: Iterable[Path]) -> list[Path]:
    """List the runs in these folders, each once.

    A folder is a run itself, or stands for all that have begun in a batch, an ablation or a tuning.
    """
    runs: list[Path] = []
    for path in paths:
        if output_folder.kind_of(path) == "tuning":
            runs += runs_in(
                stage.parent for stage in sorted(path.glob(f"{output_folder.RUNS}/*/{output_folder.BATCH}"))
            )
        elif output_folder.kind_of(path) in ("batch", "ablation"):
            ordered = (path / spec.folder for spec in Batch.open(path).orders)
            runs += filter(output_folder.kind_of, ordered)
        else:
            runs.append(path)
    return list({run.resolve(): run for run in runs}.values())


def one_run(folder: Path) -> Path:
    """Give the folder back, or raise `InputError` if it holds several runs."""
    if (kind := output_folder.kind_of(folder)) in ("run", None):
        return folder
    example = next((f", such as {run}" for run in runs_in([folder])), ", once one has begun")
    raise InputError(
        f"{folder} is {'an' if kind == 'ablation' else 'a'} {kind}; name one of the runs inside it{example}."
    )
