"""How much of a fit's time a recipe takes, and how many rows it can learn from."""

from dataclasses import dataclass
from typing import Self

from openmle_evo.proposers.recipes.blocks import BLOCKS
from openmle_evo.proposers.recipes.families import FAMILIES, Choices, rough
from openmle_evo.proposers.recipes.profile import DataProfile

MEMORY_SHARE = 0.7
"""The share of the memory limit that a program is sized for."""


@dataclass(frozen=True)
class Sampling:
    """The constants by which a program chooses its rows. Models shrink first, and rows go only after that."""

    time_share: float
    rows_per_second: int
    min_rows: int
    max_rows: int

    @classmethod
    def of(cls, profile: DataProfile, recipe: Choices) -> Self:
        family, effort, task = FAMILIES[recipe["family"]], recipe["effort"], profile.task
        blocks = {name: block for name, block in BLOCKS.items() if recipe.get(name)}
        encoding = 3e-7 + 5e-8 * len(task.columns)
        encoding += sum(block.seconds(profile, recipe[name]) for name, block in blocks.items())
        learning = profile.targets * family.row_seconds(profile)
        # A smaller table is worth running over for, to keep all its rows.
        speed = 1 / (encoding + learning) if profile.large else 2 / max(encoding, learning)
        columns = len(task.columns) + 6 * len(profile.dates) + profile.media + profile.aggregates
        columns += sum(block.columns for block in blocks.values())
        dense = profile.width if family.view == "trees" else 0 if family.view == "boosted" else profile.inputs
        room = MEMORY_SHARE * profile.limits.memory
        given = (
            profile.stored
            * task.rows
            * (16 + sum(8 if column.type == "number" else 32 for column in task.columns))
        )
        one_hot = 75 * len(profile.dates) * (recipe.get("dates") == "levels")
        one_hot += 32 * (len(profile.numbers) * bool(recipe.get("levels")) + 10 * bool(recipe.get("crosses")))
        row_bytes = 200 + 32 * columns * profile.stored + 16 * dense + 6 * one_hot * bool(dense)
        # The search gives a program no more rows than leave it most of its memory.
        fitting = max(room - given, room / 2) / row_bytes * min(2 * effort, 1)
        # With many classes, a sample that leaves each only a few rows costs more than it saves.
        least = max(200, profile.classes * (10 if effort >= 0.5 else 3))
        most = max(least, int(rough(min(fitting, family.max_rows(profile)))))
        return cls(rough(min(effort * (2 if profile.large else 0.6), 1)), int(rough(speed)), least, most)

    def rows(self, seconds: float) -> float:
        """How many rows a fit of so many seconds takes."""
        return min(max(seconds * self.time_share * self.rows_per_second, self.min_rows), self.max_rows)
