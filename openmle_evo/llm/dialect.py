"""Adapt requests to the fields that one server accepts, as learnt from its refusals."""

import re
from collections.abc import Mapping

from openmle_evo.llm.failure import Failure
from openmle_evo.prompts.render import Message
from openmle_evo.settings.model import ModelSettings

VOTE_TEMPERATURE_SHARE = 0.3
"""A judge's temperature, as a share of the usual one."""

_LIMITS = ("max_tokens", "max_completion_tokens")
_OPTIONAL = ("temperature", "top_p", "seed", "reasoning_effort", "stream_options", "stream")
_SYSTEM = re.compile(r"\bsystem\b|roles must alternate|developer instruction", re.IGNORECASE)


class Dialect:
    """Builds request bodies without what the server has refused. `capped` keeps a reply limit in them."""

    def __init__(self, settings: ModelSettings, capped: bool) -> None:
        self._settings = settings
        self._capped = capped
        self._refused: set[str] = set()

    def body(self, messages: list[Message], limit: int, seed: int, cool: bool = False) -> dict[str, object]:
        """Build a chat-completions request. `cool` lowers the temperature, for a vote."""
        settings = self._settings
        temperature = settings.temperature
        if cool:
            temperature = VOTE_TEMPERATURE_SHARE * (1.0 if temperature is None else temperature)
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
        """Drop what the server objects to, and return any message for the user; None if nothing fixes it.

        It goes by what was `sent`, so that many requests refused at once make one change.
        """
        if failure.overflow or failure.out_of_credit or failure.status not in (400, 422):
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
        if name == "max_completion_tokens" and self._capped:
            return None
        self._refused.add(name)
        # Servers differ on these as a matter of course, and the user asked for none of them.
        return (
            "" if name in ("max_tokens", "seed", "stream_options") else f"refuses {name}, so it is left out"
        )
