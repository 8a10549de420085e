"""One request to a model, as the journal keeps it."""

from typing import Protocol

from openmle_gym.record import Record


class Call(Record):
    """The prompt is not kept: it is rendered again from the move's context."""

    move: int
    model: str
    checksum: int | None = None
    """Of the prompt, by which the rendering that was sent is known again."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    dollars: float = 0.0
    seconds: float = 0.0
    reply: str = ""
    reasoning: str = ""
    truncated: bool = False
    error: str = ""


class CallLog(Protocol):
    def add_call(self, call: Call) -> None:
        """Commit the call before returning."""

    def calls(self, move: int) -> list[Call]:
        """The calls made for a move so far, oldest first, those before a resume included."""
