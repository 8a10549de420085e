"""One request to a model, as the journal keeps it."""

from typing import Protocol

from openmle_gym.record import Record


class Call(Record):
    """A model's reply and its cost. The prompt is not kept: it is rendered again from the move's context."""

    move: int
    model: str
    checksum: int | None = None
    """Of the prompt, to confirm that a later rendering is the one that was sent."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    dollars: float = 0.0
    seconds: float = 0.0
    reply: str = ""
    reasoning: str = ""
    truncated: bool = False
    error: str = ""


class CallLog(Protocol):
    """Where a model's calls are recorded. In a search, that is the journal."""

    def add_call(self, call: Call) -> None:
        """Commit the call before returning."""

    def calls(self, move: int) -> list[Call]:
        """List a move's calls, oldest first, including those from before a resume."""
