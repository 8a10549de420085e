"""How a search chooses its moves and words its prompts: the harness, which `openmle tune` edits."""

from typing import Annotated

from pydantic import Field, field_validator

from openmle_gym.record import Record

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=5)]


class Policy(Record):
    """The settings of the strategy, the prompts' memory, the bandit and early stopping."""

    drafts: int | None = Field(default=None, ge=1, le=1000)
    """Drafts before any other move. None: 5, or 14 with the recipes, and at most a third of `evals`."""
    fresh_drafts: Share = 0.1
    """The share of the later moves that are drafts."""
    selection_temperature: float = Field(default=0.25, ge=0.05, le=100)
    gain_weight: Weight = 0.4
    novelty_weight: Weight = 0.25
    crossover: bool = True
    crossover_share: Share = 0.5
    """Crossover's share of the moves on working programs. The rest are Improve."""
    distance_weight: Weight = 0.5
    """How much Crossover favours a second parent that is unlike the first."""
    recall: bool = True
    """Whether prompts hold cards and the board."""
    cards: int = Field(default=3, ge=1, le=4)
    """How many of its parent's ancestors, and of its children, Improve is shown."""
    board: bool = True
    bandit: bool = True
    """Off, each proposer is as likely as the next to get a move."""
    tuning: bool = True
    """Whether the hyperparameter move is used."""
    tuner_share: Share = 0.2
    """The largest share of the nodes that the hyperparameter move gets."""
    early_stop: bool = True
    stop_margin: Weight = 1.5
    """How far behind a candidate must be to stop early, in standard errors."""
    priors: bool = True
    templates: dict[str, str] = Field(default_factory=dict)
    """Prompt templates by name, in place of each model's own."""

    @field_validator("templates")
    @classmethod
    def _compile(cls, templates: dict[str, str]) -> dict[str, str]:
        if templates:
            from openmle_evo.prompts.render import check  # Most commands do without Jinja.

            check(templates)
        return templates
