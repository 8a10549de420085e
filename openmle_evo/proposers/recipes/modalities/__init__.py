"""The recipes for each kind of data. Every module here is a `Modality`, and recipe.py lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.families import Constants
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

EFFORTS = (1, 0.02, 0.1, 0.25, 0.5, 2, 4)
"""Scales the largest size of the model, and its share of the time, so that a recipe suits any task."""
SIZES: dict[str, BlockOptions] = {"effort": EFFORTS, "seed": range(10)}


@dataclass(frozen=True)
class Source:
    """What a program is linked from."""

    plan: str
    modules: Sequence[str]
    """Of library/, such as "models/linear"."""
    constants: Constants
    prepares: Sequence[str] = ()
    """The NAME of each `prepare_NAME`."""
    omitted: frozenset[str] = frozenset()
    """The library's variables that this program has no use for."""


class Modality(Protocol):
    def families(self, profile: DataProfile) -> list[str]:
        """List the families that suit the task and whose libraries the sandbox has."""

    def options(self, profile: DataProfile, family: str) -> dict[str, BlockOptions]:
        """List the options for each of a family's decisions, with the default first."""

    def drafts(self, profile: DataProfile) -> Sequence[Decisions]:
        """List the first recipes to try. They may leave out decisions, and name any modality's families."""

    def source(self, profile: DataProfile, recipe: Decisions) -> Source: ...
