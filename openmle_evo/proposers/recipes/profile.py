"""What the recipes need to know of a task and its sandbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from openmle_evo.records.context import Brief
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.sandbox.weights import DEFAULTS
from openmle_gym.task import Column, SideTable, Task

FEW = 16
"""A category with more values than this is many-valued."""
WIDE = 1000
"""A model gets no more of a table's numbers than this."""
AGGREGATES = 150
"""A model gets no more aggregates of side tables than this."""
SIDE_FORMATS = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq")
TABICL = "jingang/TabICL"


@dataclass(frozen=True)
class DataProfile:
    """A task's columns by type, with size estimates. Recipes choose their options and sizes from it."""

    task: Task
    environment: Environment
    limits: Limits
    stored: bool = True
    """False if the rows are made on demand, and so take no memory until they are sampled."""

    @classmethod
    def of(cls, brief: Brief) -> Self:
        return cls(brief.task, brief.environment, brief.limits)

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that are not constant."""
        return [c for c in self.task.columns if c.missing < 1 and (c.distinct > 1 or c.missing > 0)]

    def named(self, *types: str) -> list[str]:
        return [column.name for column in self.columns if column.type in types]

    @cached_property
    def numbers(self) -> list[str]:
        return self.named("number")

    @cached_property
    def categories(self) -> list[str]:
        return self.named("category")

    @cached_property
    def dates(self) -> list[str]:
        return self.named("date")

    @cached_property
    def texts(self) -> list[str]:
        return self.named("text")

    @cached_property
    def images(self) -> list[str]:
        return self.named("image") if self.has("pillow") else []

    @cached_property
    def sounds(self) -> list[str]:
        return self.named("audio") if self.has("av") else []

    @property
    def unread(self) -> str:
        """The library that the sandbox needs to read the task's files, if they are all that there is."""
        if len(self.files) < len(self.columns) or self.images or self.sounds:
            return ""
        return "pillow" if self.named("image") else "av" if self.named("audio") else ""

    @cached_property
    def files(self) -> list[str]:
        return self.named("image", "audio", "file")

    @cached_property
    def many_valued(self) -> list[str]:
        return [c.name for c in self.columns if c.type == "category" and c.distinct > FEW]

    @cached_property
    def names(self) -> list[str]:
        """High-cardinality categories, whose spelling may tell what a rare value is like."""
        least = max(50, self.task.rows / 20)
        return [c.name for c in self.columns if c.type == "category" and c.distinct > least]

    @cached_property
    def side_tables(self) -> list[SideTable]:
        """Those that the recipes can read, and join to the rows directly or through another."""
        found: list[SideTable] = []
        for side in self.task.side_tables:
            joined = side.joins == "train.csv" or any(side.joins == other.name for other in found)
            if joined and side.name.lower().removesuffix(".gz").endswith(SIDE_FORMATS):
                found.append(side)
        return found

    @property
    def aggregates(self) -> int:
        """Roughly how many features are made from the side tables."""
        return min(AGGREGATES, sum(6 * len(side.columns) for side in self.side_tables))

    @property
    def unstructured(self) -> bool:
        """Whether text, images or sound are most of what there is."""
        return len(self.texts + self.images + self.sounds) * 2 >= len(self.columns) > 0

    @property
    def regression(self) -> bool:
        return self.task.kind == "regression"

    @property
    def classes(self) -> int:
        """How many scores a model gives for one target."""
        return len(self.task.classes) if self.task.kind == "multiclass" else 1

    @property
    def targets(self) -> int:
        return len(self.task.targets)

    @property
    def media(self) -> int:
        """Roughly how many features are made from the text, images and audio."""
        return 32 * len(self.texts) + 400 * len(self.images + self.sounds)

    @cached_property
    def width(self) -> int:
        """Roughly how many columns a model sees."""
        levels = sum(min(c.distinct, FEW) for c in self.columns if c.type == "category")
        scored = len(self.many_valued + self.texts) * (self.classes + 3)
        numbers = min(len(self.numbers), WIDE) + self.aggregates
        return 1 + numbers + levels + scored + 6 * len(self.dates) + self.media

    @property
    def steps(self) -> int:
        """How many columns one number may be expanded into, as bins or splines."""
        room = min(400, self.limits.memory // (300 * self.asked))
        return (
            0
            if self.images or self.sounds or not self.stored
            else min(12, room // (len(self.numbers) + self.aggregates + 6 * len(self.dates) + 1))
        )

    @property
    def inputs(self) -> int:
        """The width once the numbers are expanded."""
        return self.width + self.steps * (len(self.numbers) + self.aggregates + 4 * len(self.dates))

    @property
    def asked(self) -> int:
        """Roughly how many rows one execution predicts."""
        return 1 + self.task.test_rows + self.task.rows // 4

    @property
    def large(self) -> bool:
        """Whether a fit can use all the time that it gets."""
        return self.task.rows >= 100_000 or self.task.rows * self.width > 2e7

    def can_prepare(self, seconds: float) -> bool:
        """Whether a network that takes so long for a row on one core can go through all the rows in time."""
        speed = 30 if self.environment.gpus else self.environment.cores
        limit = self.limits.prepare_seconds or self.limits.seconds
        return (self.task.rows + self.task.test_rows) * seconds / speed < limit

    def has(self, *libraries: str) -> bool:
        """Whether the sandbox has all these libraries."""
        installed = {name.lower() for name in self.environment.libraries}
        return installed.issuperset(libraries)

    def weights(self, image: bool) -> Sequence[str]:
        """The pretrained models at hand, for images or else for text."""
        if not self.has("torch", "timm" if image else "transformers"):
            return []
        for_sound = {default.name for default in DEFAULTS if default.type == "audio"}
        models = [name for name in self.environment.weights if name not in (*for_sound, TABICL)]
        return [name for name in models if name.startswith("timm/") == image]
