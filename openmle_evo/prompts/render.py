"""Render a move's context as chat messages, through Jinja templates."""

import inspect
import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, get_args

from jinja2 import DictLoader, StrictUndefined, TemplateError
from jinja2.runtime import LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import Field

from openmle_evo.prompts.redaction import redacted
from openmle_evo.records.context import Brief, Context
from openmle_evo.records.node import Operator
from openmle_gym.briefing.description import abridged
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.system.digits import score_text

PICTURE_BYTES = 4000
"""A picture takes about as much of a context as a text of this size."""


class Message(TypedDict):
    """A chat message in OpenAI's form, except that its pictures are listed apart, as JPEGs in base64."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: NotRequired[list[dict[str, object]]]
    tool_call_id: NotRequired[str]
    reasoning_content: NotRequired[str]
    pictures: NotRequired[list[str]]


class Detail(IntEnum):
    """How much a prompt holds. The lower steps are for moves that overflow the model's context."""

    LEAST = 0
    LESS = 1
    FULL = 2


def _default(name: str) -> str:
    return (Path(__file__).parent / "templates" / f"{name}.j2").read_text(encoding="utf-8")


class Templates(Record):
    """Jinja sources, which can import each other by field name. `system` sees only the brief."""

    system: str = Field(default_factory=partial(_default, "system"))
    draft: str = Field(default_factory=partial(_default, "draft"))
    improve: str = Field(default_factory=partial(_default, "improve"))
    debug: str = Field(default_factory=partial(_default, "debug"))
    crossover: str = Field(default_factory=partial(_default, "crossover"))
    parts: str = Field(default_factory=partial(_default, "parts"))
    critique: str = Field(default_factory=partial(_default, "critique"))
    lesson: str = Field(default_factory=partial(_default, "lesson"))
    vote: str = Field(default_factory=partial(_default, "vote"))
    guidance: str = Field(default_factory=partial(_default, "guidance"))
    """Wraps the move's text in the critique, the lessons or the request for a chance that it carries."""
    tool: str = Field(default_factory=partial(_default, "tool"))
    """What the model is told about the `python` tool. If it is empty, the tool is not offered."""

    @classmethod
    def compact(cls) -> "Templates":
        """For small models, which learn the contract by training: no description, preview or memory."""
        names = ("system", "parts", *get_args(Operator))
        return cls(**{name: _default(f"compact/{name}") for name in names}, tool="")


def render(
    context: Context, templates: Templates, *, edits: bool = True, detail: Detail = Detail.FULL
) -> list[Message]:
    """Render the system and user messages. The first is the same for a whole run, so servers can cache it."""
    if context.brief.private:
        context = redacted(context)
    # Outside the templates, so that the advice also reaches a model that brings its own.
    goal = f"\n\n# The user's advice\n{context.brief.goal}" if context.brief.goal else ""
    stable = {"brief": context.brief, "task": context.brief.task, "detail": int(detail)}
    move = {**dict(context), **stable, "edits": edits}
    move["move"] = fill(templates, context.question or context.operator, move)
    return [
        Message(role="system", content=_system(templates, _Same(context.brief), int(detail)) + goal),
        Message(role="user", content=fill(templates, "guidance", move)),
    ]


@dataclass(frozen=True, eq=False)
class _Same:
    """A brief as a key of a cache. Comparing briefs by value would cost as much as rendering them."""

    brief: Brief

    def __hash__(self) -> int:
        return id(self.brief)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.brief is self.brief


@lru_cache(maxsize=32)
def _system(templates: Templates, same: _Same, detail: int) -> str:
    return fill(templates, "system", {"brief": same.brief, "task": same.brief.task, "detail": detail})


def check(sources: Mapping[str, str]) -> None:
    """Raise `ValueError` unless each source is named after a template, and compiles."""
    for name, source in sources.items():
        if name not in Templates.model_fields:
            raise ValueError(f"there is no template {name}; there are {', '.join(Templates.model_fields)}")
        try:
            _environment(Templates()).compile(source)
        except TemplateError as error:
            raise ValueError(f"the {name} template is wrong: {error}") from None


def size(messages: list[Message]) -> int:
    """Count the messages' bytes, which no byte-level tokeniser exceeds in tokens."""
    texts = (message["content"] + message.get("reasoning_content", "") for message in messages)
    calls = (json.dumps(call) for message in messages for call in message.get("tool_calls", ()))
    return sum(len(text.encode()) for text in (*texts, *calls)) + PICTURE_BYTES * count_pictures(messages)


def count_pictures(messages: list[Message]) -> int:
    return sum(len(message.get("pictures", ())) for message in messages)


def checksum(messages: list[Message]) -> int:
    return zlib.crc32("".join(message["content"] for message in messages).encode())


def fill(templates: Templates, name: str, values: dict[str, object]) -> str:
    """Fill one template. Raises `InputError` if it is wrong."""
    try:
        return _environment(templates).get_template(name).render(values).strip()
    except TemplateError as error:
        raise InputError(f"The {name} prompt template is wrong: {error}") from None


class _Restricted(ImmutableSandboxedEnvironment):
    """A stricter Jinja sandbox. The usual one allows records' methods, which can read files and unpickle."""

    def is_safe_callable(self, obj: Any) -> bool:
        owner = getattr(inspect.unwrap(obj), "__self__", None)
        plain = isinstance(owner, str | int | float | dict | list | tuple | LoopContext)
        return plain or isinstance(obj, Macro) or any(obj is own for own in self.globals.values())


@lru_cache(maxsize=16)
def _environment(templates: Templates) -> _Restricted:
    environment = _Restricted(
        loader=DictLoader(dict(templates)), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        abridged=abridged,
        fenced=fenced,
        head=_head,
        tail=_tail,
        line=_line,
        number=_number,
        duration=_duration,
    )
    return environment


def fenced(text: str, language: str = "text") -> str:
    """Put text in a code fence longer than any inside it, so that the text cannot close the fence."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _head(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]} [...]"


def _tail(text: str, length: int) -> str:
    return text if len(text) <= length else f"[...] {text[-length:]}"


def _line(text: str, length: int) -> str:
    return _head(" ".join(text.split()), length)


def _number(value: float | None) -> str:
    return "unknown" if value is None else score_text(value)


def _duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds // 60:.0f} min"
    return f"{max(seconds, 0):.{0 if seconds >= 10 else 1}f} s"
