"""Adapt requests to the fields that one server accepts, as learnt from its refusals."""

import re
from collections.abc import Mapping
from typing import Any

from openmle_evo.llm.failure import Failure, ToolsRefused
from openmle_evo.prompts.render import Message
from openmle_evo.prompts.tool import DEFINITION
from openmle_evo.settings.model import ModelSettings

VOTE_TEMPERATURE_SHARE = 0.3
"""A judge's temperature, as a share of the usual one."""

_LIMITS = ("max_tokens", "max_completion_tokens")
_OPTIONAL = ("temperature", "top_p", "seed", "reasoning_effort", "stream_options", "stream")
_SYSTEM = re.compile(r"\bsystem\b|roles must alternate|developer instruction", re.IGNORECASE)
_TOOLS = re.compile(r"\btools?\b|\btool_|function[_ ]call", re.IGNORECASE)
_PICTURES = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
_REFUSALS = (400, 404, 415, 422, 500, 501)
"""The statuses with which servers say that they lack tools or pictures."""


def merge_system(messages: list[Message]) -> list[Message]:
    """Move any system message into the first user message, for a model that has no system role."""
    if messages[0]["role"] != "system":
        return messages
    first = "\n\n".join(message["content"] for message in messages[:2])
    return [Message(role="user", content=first), *messages[2:]]


class Dialect:
    """Builds request bodies without what the server has refused. `capped` keeps a reply limit in them."""

    def __init__(self, settings: ModelSettings, capped: bool) -> None:
        self._settings = settings
        self._capped = capped
        self._refused: set[str] = set()
        self._accepted: set[str] = set()

    def takes(self, name: str) -> bool:
        """Whether the server has not refused this: a field, or "pictures"."""
        return name not in self._refused

    def refuse(self, name: str) -> None:
        """Leave this out from now on, as if the server had refused it."""
        self._refused.add(name)

    def accepted(self, sent: Mapping[str, Any]) -> None:
        """Record a request that was answered."""
        self._accepted |= {*sent, *_parts(sent)}

    def body(
        self,
        messages: list[Message],
        limit: int,
        seed: int,
        cool: bool = False,
        tools: bool = False,
        must_answer: bool = False,
    ) -> dict[str, object]:
        """Build a chat-completions request. `cool` lowers the temperature, for a vote.

        `tools` offers the `python` tool, and `must_answer` then forbids calling it.
        """
        if tools and not self.takes("tools"):
            raise ToolsRefused
        settings = self._settings
        temperature = settings.temperature
        if cool:
            temperature = VOTE_TEMPERATURE_SHARE * (1.0 if temperature is None else temperature)
        if "system" in self._refused:
            messages = merge_system(messages)
        fields = {
            "model": settings.name,
            "messages": [
                self._message(one) for one in messages if self.takes("pictures") or "pictures" not in one
            ],
            "tools": [DEFINITION] if tools else None,
            "tool_choice": "none" if must_answer else None,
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

    def adapt(self, sent: Mapping[str, Any], failure: Failure) -> str | None:
        """Drop what the server objects to, and return any message for the user; None if nothing fixes it.

        It goes by what was `sent`, so that many requests refused at once make one change. Raises
        `ToolsRefused` if a server that takes the tool objects to this use of it.
        """
        if failure.overflow or failure.out_of_credit or failure.status not in _REFUSALS:
            return None
        parts, invalid = _parts(sent), failure.status in (400, 422)
        for name in parts & {"reasoning_content", "tool_choice"} - self._accepted:
            if name in failure.words or (name == "reasoning_content" and "reasoning" in failure.words):
                self._refused.add(name)
                return ""
        named = "tools" in parts and _TOOLS.search(failure.words)
        if invalid and not named and (change := self._adapt_field(sent, failure)) is not None:
            return change
        # A refusal need not name its cause, so what the server has never taken is suspect.
        if "pictures" in parts and (
            _PICTURES.search(failure.words) or (invalid and "pictures" not in self._accepted)
        ):
            self._refused.add("pictures")
            return "takes no pictures, so it gets only what its code prints"
        if "tools" in parts and "tools" not in self._accepted and (named or invalid):
            self._refused.add("tools")
            return "refused a request with the python tool, so each move is a single reply"
        if named and invalid:
            raise ToolsRefused
        return None

    def _message(self, message: Message) -> dict[str, object]:
        """Give a message the form in which it is sent."""
        sent = {name: value for name, value in message.items() if name != "pictures" and self.takes(name)}
        if pictures := message.get("pictures"):
            urls = ({"url": f"data:image/jpeg;base64,{picture}"} for picture in pictures)
            text = {"type": "text", "text": message["content"]}
            sent["content"] = [text, *({"type": "image_url", "image_url": url} for url in urls)]
        return sent

    def _adapt_field(self, sent: Mapping[str, Any], failure: Failure) -> str | None:
        known = [name for name in (*_LIMITS, *_OPTIONAL) if name in sent]
        words = failure.words.replace("support thinking", "support reasoning_effort")  # Ollama's name for it.
        named = re.search(rf"\b({'|'.join(known)})\b", words) if known else None
        if not named:
            if _SYSTEM.search(failure.words) and sent["messages"][0]["role"] == "system":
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


def _parts(sent: Mapping[str, Any]) -> set[str]:
    """Name the parts of a conversation that a request holds, among those that a server may lack."""
    found = {"tools", "tool_choice"} & {*sent}
    for message in sent["messages"]:
        found |= {"reasoning_content"} & {*message}
        if isinstance(message["content"], list):
            found.add("pictures")
    return found
