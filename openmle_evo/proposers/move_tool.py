"""The `python` tool in a search: which models get it, and what one move's calls run on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from openmle_evo.llm.profile import PromptProfile
from openmle_evo.prompts.render import Templates
from openmle_evo.prompts.tool import remaining, turn_seconds
from openmle_evo.records.call import TurnLog
from openmle_evo.records.context import Context
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.workers.jobs import Jobs
from openmle_gym.rows import Rows
from openmle_gym.tool.turn import Turn, TurnOutput

MOVE_SHARE = 1 / 3
"""Of the search time that is left when a move begins, the most that its replies and calls should take."""


def turns_for(settings: Settings, model: ModelSettings, profile: PromptProfile) -> int:
    """Give the calls that a model may make in a move. A trained one gets none unless it learnt to."""
    untaught = profile.trained_on and not profile.tool_turns
    single = settings.private or model.weights or untaught or not profile.templates.tool
    return 0 if single else settings.turns


@dataclass(frozen=True)
class ToolSupport:
    """What a run lends the tool. `rows` gives the first fold's training rows."""

    jobs: Jobs
    log: TurnLog
    rows: Callable[[], Rows]
    seconds_left: Callable[[], float]


class MoveTool:
    """The `Tool` of one move."""

    def __init__(self, support: ToolSupport, context: Context, templates: Templates) -> None:
        self._support, self._context, self._templates = support, context, templates
        limits = context.brief.limits
        self._limits = limits.model_copy(update={"seconds": turn_seconds(limits), "prepare_seconds": None})

    async def run(self, code: str, files: bytes) -> TurnOutput:
        turn = Turn(code, files, tuple(parent.code for parent in self._context.parents))
        name = f"node {self._context.id}, a tool call"
        return await self._support.jobs.turn(turn, self._support.rows(), self._limits, name)

    def has_time(self, spent: float, reply: float) -> bool:
        needed = reply + self._limits.seconds + reply
        return spent + needed <= MOVE_SHARE * (spent + self._support.seconds_left())

    def remaining(self, turns: int) -> str:
        left = self._support.seconds_left()
        return remaining(self._context, self._templates, turns, None if math.isinf(left) else left)
