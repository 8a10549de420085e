"""One response of a chat-completions server, gathered from a stream's events or from one JSON body."""

import json
import zlib
from dataclasses import dataclass, field

from pydantic import BaseModel, JsonValue, NonNegativeInt

from openmle_evo.records.call import ToolCall

CHARACTERS_A_TOKEN = 3
MOST_TOOL_CALLS = 16
"""In one reply. Any more come from a model that is repeating itself, and are left out."""


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None


class _Function(BaseModel):
    name: str | None = None
    arguments: JsonValue = None


class _ToolCall(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: JsonValue = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning: JsonValue = None
    reasoning_content: JsonValue = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _PromptDetails(BaseModel):
    cached_tokens: NonNegativeInt | None = None


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: NonNegativeInt | None = None

    @property
    def cached_tokens(self) -> int:
        """Those of the prompt tokens that the server had cached."""
        details = self.prompt_tokens_details or _PromptDetails()
        return min(details.cached_tokens or self.prompt_cache_hit_tokens or 0, self.prompt_tokens or 0)


class Chunk(BaseModel):
    """One event of a stream, or a whole response."""

    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: JsonValue = None


@dataclass
class _GrowingCall:
    first: _ToolCall
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: JsonValue = None


@dataclass(eq=False)
class Completion:
    """A reply so far. It is filled as it arrives, so that a request which fails part-way can be charged."""

    billed: bool = False
    """Whether the server may have worked on the request."""
    streaming: bool = False
    finish: str = ""
    ignored_limit: bool = False
    usage: Usage = field(default_factory=Usage)
    usage_is_final: bool = False
    """Whether `usage` is all of it although the reply did not finish."""
    characters: int = 0
    _content: list[str] = field(default_factory=list)
    _reasoning: list[str] = field(default_factory=list)
    _calls: list[_GrowingCall] = field(default_factory=list)

    @property
    def content(self) -> str:
        return _joined(self._content)

    @property
    def reasoning(self) -> str:
        return _joined(self._reasoning)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The reply's calls of tools. One that the server gave no id gets one, of a form that all take."""
        calls = []
        for number, call in enumerate(self._calls[:MOST_TOOL_CALLS]):
            arguments = _joined(call.arguments)
            id = _joined([call.first.id or f"{number:x}{zlib.crc32(arguments.encode()):08x}"])
            name = _joined([call.name])
            calls.append(ToolCall(id=id, name=name, arguments=arguments, extra_content=call.extra_content))
        return calls

    @property
    def reported(self) -> int | None:
        """The completion tokens that the server billed, reasoning included; None if it has not said."""
        usage = self.usage
        counts = [] if usage.completion_tokens is None else [usage.completion_tokens]
        if usage.prompt_tokens and usage.total_tokens:
            # Some servers bill reasoning but show it only in the total.
            counts.append(max(usage.total_tokens - usage.prompt_tokens, 0))
        final = self.usage_is_final or (self.finish and not self.ignored_limit)
        return max(counts) if final and counts and (any(counts) or not self.characters) else None

    @property
    def estimated(self) -> int:
        """The completion tokens that were seen."""
        return max(self.usage.completion_tokens or 0, -(-self.characters // CHARACTERS_A_TOKEN))

    def add(self, chunk: Chunk) -> None:
        self.usage = chunk.usage or self.usage
        for choice in (chunk.choices or [])[:1]:
            self.finish = choice.finish_reason or self.finish
            if message := choice.delta or choice.message:
                self._add(message)

    def _add(self, message: _Message) -> None:
        content = message.content or ""
        if not isinstance(content, str):
            content = "".join(part.text or "" for part in content if part.type in ("text", "output_text"))
        reasoning = message.reasoning_content or message.reasoning
        for pieces, piece in ((self._content, content), (self._reasoning, reasoning)):
            if piece and isinstance(piece, str):
                pieces.append(piece)
                self.characters += len(piece)
        for place, part in enumerate(message.tool_calls or ()):
            self._add_call(part, follows_another=place > 0)

    def _add_call(self, part: _ToolCall, follows_another: bool) -> None:
        """Add a piece of a tool call. Servers tell calls apart by index, by id, or only by their place."""
        same = (call for call in reversed(self._calls) if part.index in (None, call.first.index))
        call, function = next(same, None), part.function or _Function()
        unnumbered = follows_another and part.index is None
        if call is None or unnumbered or (part.id and part.id != call.first.id and function.name):
            self._calls.append(call := _GrowingCall(part))
        piece = function.arguments or ""
        call.arguments.append(piece if isinstance(piece, str) else json.dumps(piece))
        call.name, call.extra_content = (
            call.name or function.name or "",
            call.extra_content or part.extra_content,
        )
        self.characters += len(call.arguments[-1])


def _joined(pieces: list[str]) -> str:
    # JSON escapes can split a surrogate pair over two events, or leave half of one, which cannot be stored.
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
