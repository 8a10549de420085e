"""One request to a model, and one result of its tool, as the journal keeps them."""

import json
from typing import Protocol

from pydantic import JsonValue

from openmle_gym.record import Record


class ToolCall(Record):
    """A model's call of a tool, as the server sent it."""

    id: str
    name: str
    arguments: str
    extra_content: JsonValue = None
    """What the server wants back with it, such as a signature of the model's reasoning."""

    @property
    def code(self) -> str | None:
        """The `code` argument, or None if the arguments are malformed."""
        try:
            code = json.loads(self.arguments, strict=False)["code"]
        except (ValueError, TypeError, KeyError, RecursionError):
            return None
        return code.encode(errors="replace").decode() if isinstance(code, str) else None


class ToolResult(Record):
    """What one tool call gave. A move's results are in the order of its calls."""

    output: str
    seconds: float = 0.0
    pictures: tuple[str, ...] = ()
    """JPEGs, in base64."""
    turns: int = 0
    """How many calls may follow."""
    note: str = ""
    """What the model was then told of the calls and the time that it had left."""


class Call(Record):
    """A model's reply and its cost. The prompt is not kept: it is rendered again from the move's context."""

    move: int
    model: str
    checksum: int | None = None
    """Of the prompt, to confirm that a later rendering is the one that was sent."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt tokens that the server had cached."""
    completion_tokens: int = 0
    dollars: float = 0.0
    seconds: float = 0.0
    reply: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    truncated: bool = False
    error: str = ""


class CallLog(Protocol):
    """Where a model's calls are recorded. In a search, that is the journal."""

    def add_call(self, call: Call) -> None:
        """Commit the call before returning."""

    def calls(self, move: int) -> list[Call]:
        """List a move's calls, oldest first, including those from before a resume."""


class TurnLog(CallLog, Protocol):
    """Where a conversation is recorded: the model's calls, the tool's results and the tool's files."""

    def add_tool_result(self, move: int, result: ToolResult, files: bytes | None) -> None:
        """Commit the result, together with the archive of the move's files unless that is None."""

    def tool_results(self, move: int) -> list[ToolResult]:
        """List a move's results, oldest first."""

    def tool_files(self, move: int) -> bytes:
        """Give the latest archive of an unfinished move's files, or nothing."""
