"""How a search chooses its moves, and what it recalls and says. These are the settings that tuning edits."""

from typing import Annotated

from pydantic import Field, field_validator

from openmle_gym.record import Record

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=5)]


class Policy(Record):
    drafts: int | None = Field(default=None, ge=1, le=1000)
    """Before any other move. None: five, or fourteen with the recipes, and at most a third of `evals`."""
    fresh_drafts: Share = 0.1
    """Of the later moves."""
    selection_temperature: float = Field(default=0.25, ge=0.05, le=100)
    gain_weight: Weight = 0.4
    novelty_weight: Weight = 0.25
    crossover: bool = True
    crossover_share: Share = 0.5
    """Of the moves on programs that work."""
    distance_weight: Weight = 0.5
    """Towards a second parent that is unlike the first."""
    recall: bool = True
    """Whether prompts hold cards and the board."""
    cards: int = Field(default=3, ge=1, le=4)
    """How many of its parent's ancestors, and of its children, Improve is shown."""
    board: bool = True
    bandit: bool = True
    """Off, each proposer is as likely as the next to get a move."""
    tuning: bool = True
    tuner_share: Share = 0.2
    early_stop: bool = True
    stop_margin: Weight = 1.5
    """In standard errors."""
    priors: bool = True
    templates: dict[str, str] = Field(default_factory=dict)
    """By name, in place of each model's own."""

    @field_validator("templates")
    @classmethod
    def _compile(cls, templates: dict[str, str]) -> dict[str, str]:
        if templates:
            from openmle_evo.prompts.render import check  # Most commands do without Jinja.

            check(templates)
        return templates
