"""The form of request that one server takes, learnt from its refusals."""

import re
from collections.abc import Mapping

from openmle_evo.model.failure import Failure, Overflow
from openmle_evo.model.prompts import Message, size
from openmle_evo.model.settings import ModelSettings
from openmle_evo.model.spend import SHORTEST_REPLY

COOL = 0.3
"""A judge's temperature, as a share of the usual one."""

_LIMITS = ("max_tokens", "max_completion_tokens")
_OPTIONAL = ("temperature", "top_p", "seed", "reasoning_effort", "stream_options", "stream")
_SYSTEM = re.compile(r"\bsystem\b|roles must alternate|developer instruction", re.IGNORECASE)
_OUTPUT = re.compile(r"max_\w*tokens|completion|output")
_CONTEXT = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)?(?: only)? \(?|must be <= |maximum model length of "
    r"|model takes at most )(\d{3,9})"
)


class Dialect:
    def __init__(self, settings: ModelSettings, capped: bool) -> None:
        self.context_size = settings.context_size
        self.output_limit = settings.output_limit
        self._settings = settings
        self._capped = capped
        self._refused: set[str] = set()

    def room(self, messages: list[Message]) -> int:
        """The output limit that fits beside these messages. Raises `Overflow` if none does."""
        if self.context_size is None:
            return self.output_limit
        # A token is about three bytes of prose or code, and as little as two of a table.
        least = min(self.output_limit, SHORTEST_REPLY)
        if size(messages) // 3 + least > self.context_size:
            raise Overflow(f"the prompt does not fit a context of {self.context_size} tokens")
        return min(self.output_limit, max(least, self.context_size - size(messages) // 2))

    def body(self, messages: list[Message], limit: int, seed: int, cool: bool = False) -> dict[str, object]:
        settings = self._settings
        temperature = settings.temperature
        if cool:
            temperature = COOL * (1.0 if temperature is None else temperature)
        if "system" in self._refused and messages[0]["role"] == "system":
            first = "\n\n".join(message["content"] for message in messages[:2])
            messages = [Message(role="user", content=first), *messages[2:]]
        fields = {
            "model": settings.name,
            "messages": messages,
            "stream": True,
            "stream_options": None if "stream" in self._refused else {"include_usage": True},
            _LIMITS["max_tokens" in self._refused]: limit,
            "temperature": temperature,
            "top_p": settings.top_p,
            "reasoning_effort": settings.reasoning_effort,
            "seed": seed,
            **settings.extra,
        }
        return {
            name: value for name, value in fields.items() if value is not None and name not in self._refused
        }

    def adapt(self, messages: list[Message], sent: Mapping[str, object], failure: Failure) -> str | None:
        """Change what the server objects to, and give any words for the user; None if nothing mends it.

        It goes by what was `sent`, so that many requests refused at once make one change.
        """
        if failure.overflow:
            return "" if self._makes_room(messages, sent, failure) else None
        if failure.status not in (400, 422):
            return None
        known = [name for name in (*_LIMITS, *_OPTIONAL) if name in sent]
        named = re.search(rf"\b({'|'.join(known)})\b", failure.words) if known else None
        if not named:
            if (
                _SYSTEM.search(failure.words)
                and messages[0]["role"] == "system"
                and sent["messages"] == messages
            ):
                self._refused.add("system")
                return "takes no system message, so it is merged into the first message"
            return None
        name = named[1]
        if name in _LIMITS and isinstance(limit := sent[name], int):
            stated = [int(digits) for digits in re.findall(r"\b\d{3,7}\b", failure.words.replace(",", ""))]
            if lower := [number for number in stated if SHORTEST_REPLY <= number < limit]:
                self.output_limit = min(self.output_limit, max(lower))
                return f"gives at most {self.output_limit} tokens a reply"
            if name == "max_completion_tokens" and self._capped:
                return None
        self._refused.add(name)
        # Servers differ on these as a matter of course, and the user asked for none of them.
        return (
            "" if name in ("max_tokens", "seed", "stream_options") else f"refuses {name}, so it is left out"
        )

    def _makes_room(self, messages: list[Message], sent: Mapping[str, object], failure: Failure) -> bool:
        """Learn the context size. Some servers count the output limit against it, and that can be lowered."""
        if stated := _CONTEXT.search(failure.words):
            self.context_size = min(int(stated[1]), self.context_size or int(stated[1]))
        limit = sent.get("max_tokens") or sent.get("max_completion_tokens")
        return isinstance(limit, int) and bool(_OUTPUT.search(failure.words)) and self.room(messages) < limit
