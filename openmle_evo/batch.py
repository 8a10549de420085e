"""Which runs a command stands for. Several tasks or seeds make a batch: a folder of ordinary runs."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from openmle_evo import folders
from openmle_evo.journal import Journal
from openmle_evo.settings import Settings
from openmle_gym.record import Record
from openmle_gym.source import Source


class Order(Record):
    """`folder` is relative to the batch's, and empty for a run that is by itself."""

    folder: str
    source: Source
    seed: int


class Batch(Record):
    format: int = 1
    settings: Settings
    orders: tuple[Order, ...]
    ranked: tuple[str, ...] = ()
    """The tasks that have a leaderboard, and so count towards the medal rate."""

    @property
    def single(self) -> bool:
        return not self.orders[0].folder

    @classmethod
    def of(cls, sources: Sequence[Source], settings: Settings) -> "Batch":
        if len(sources) == settings.seeds == 1:
            return cls(settings=settings, orders=(Order(folder="", source=sources[0], seed=settings.seed),))
        names: Counter[str] = Counter()
        orders = []
        for source in sources:
            name = re.sub(r"[^\w-]+", "-", Path(source.task).stem)
            names[name] += 1
            name += f".{names[name]}" if names[name] > 1 else ""
            seeds = range(settings.seed, settings.seed + settings.seeds)
            orders += [Order(folder=f"{name}.seed{seed}", source=source, seed=seed) for seed in seeds]
        # Seed by seed, so that an unfinished batch has touched every task.
        return cls(settings=settings, orders=tuple(sorted(orders, key=lambda order: order.seed)))

    @classmethod
    def open(cls, folder: Path) -> "Batch":
        if (folder / folders.BATCH).is_file():
            return cls.model_validate_json((folder / folders.BATCH).read_bytes())
        with Journal.read(folder) as journal:
            return cls.of([journal.source], journal.settings)

    def settings_for(self, order: Order) -> Settings:
        return self.settings.model_copy(update={"seed": order.seed, "seeds": 1, "parallel": 1})
