"""One response of a chat-completions server, gathered from a stream's events or from one JSON body."""

from dataclasses import dataclass, field

from pydantic import BaseModel, JsonValue, NonNegativeInt

CHARACTERS_A_TOKEN = 3


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    reasoning: JsonValue = None
    reasoning_content: JsonValue = None


class _Choice(BaseModel):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None


class Chunk(BaseModel):
    """One event of a stream, or a whole response."""

    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: JsonValue = None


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

    @property
    def content(self) -> str:
        return _joined(self._content)

    @property
    def reasoning(self) -> str:
        return _joined(self._reasoning)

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


def _joined(pieces: list[str]) -> str:
    # JSON escapes can split a surrogate pair over two events, or leave half of one, which cannot be stored.
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
