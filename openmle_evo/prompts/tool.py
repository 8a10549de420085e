"""What a model is told about the `python` tool: its definition, what it finds, and how much is left."""

from openmle_evo.prompts.render import Message, Templates, fill
from openmle_evo.records.context import Context
from openmle_gym.sandbox.base import Limits
from openmle_gym.tool.inside import MOST_BYTES, MOST_PICTURES

NAME = "python"
DEFINITION = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": "Run Python code in a sandbox, and get back what it prints.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The code to run."}},
            "required": ["code"],
        },
    },
}
SHORTEST_TURN, LONGEST_TURN = 10.0, 900.0


def turn_seconds(limits: Limits) -> float:
    """Choose a call's time limit: enough to try two fits."""
    return round(min(max(2 * limits.aim, SHORTEST_TURN), LONGEST_TURN))


def offering(messages: list[Message], context: Context, templates: Templates, turns: int) -> list[Message]:
    """Add the tool to what `render` gave, unless `turns` is 0. The system message stays the same in a run."""
    if not turns:
        return messages
    parts = (_part(part, context, templates, turns, None) for part in ("system", "move"))
    return [
        Message(role=message["role"], content=f"{message['content']}\n\n{part}")
        for message, part in zip(messages, parts, strict=True)
    ]


def remaining(context: Context, templates: Templates, turns: int, seconds_left: float | None) -> str:
    """Say how many calls and how much time are left. With no calls left, ask for the program."""
    return _part("left", context, templates, turns, seconds_left)


def _part(part: str, context: Context, templates: Templates, turns: int, seconds_left: float | None) -> str:
    values = {"part": part, "brief": context.brief, "turns": turns, "seconds_left": seconds_left}
    limits = {"seconds": turn_seconds(context.brief.limits), "megabytes": MOST_BYTES >> 20}
    return fill(templates, "tool", {**values, **limits, "pictures": MOST_PICTURES})
