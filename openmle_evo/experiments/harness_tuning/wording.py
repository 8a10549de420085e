"""What a model may write into a template: prose that would suit any task, and no logic."""

import re
from collections.abc import Iterable

from jinja2 import Environment, TemplateError

from openmle_gym.errors import InputError
from openmle_gym.task import Task

LONGEST = 1500
FACTS = ("task.kind", "task.metric", "task.rows", "brief.folds")
"""What new text may quote, in double braces. Every prompt has these."""


def reworded(source: str, search: str, replace: str) -> str:
    """Apply an edit to a template, or raise `InputError`.

    Statements must stay and expressions can only go, so the result renders wherever `source` did.
    """
    if len(replace) > LONGEST:
        raise InputError(f"its new text is longer than {LONGEST} characters")
    if search and source.count(search) != 1:
        raise InputError(f"the text to replace occurs {source.count(search)} times, not once")
    edited = source.replace(search, replace) if search else f"{source.rstrip()}\n{replace}\n"
    before, after = _tags(source), _tags(edited)
    left = iter(before)
    statements = [sum(kind == "block_begin" for kind, _ in tags) for tags in (before, after)]
    if statements[0] != statements[1] or not all(tag in left for tag in after):
        raise InputError("it changes the template's logic, and only its words may change")
    return edited


def named(text: str, tasks: Iterable[Task], common: str) -> str | None:
    """Find a task, column or class that the text names. A word of `common` counts only in quotes."""
    said, usual = _words(text), _words(common)
    quoted = {_words(part) for part in re.findall(r"(?<!\w)[`'\"]([^`'\"\n]+)[`'\"]", text)}
    for task in tasks:
        for name in (task.name, *task.targets, *(column.name for column in task.columns), *task.classes):
            word = _words(name)
            if any(map(str.isalpha, word)) and (word in quoted or (word in said and word not in usual)):
                return name
    return None


def _words(text: str) -> str:
    """Normalise text with a space around each word, so that `in` finds only whole words."""
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


def _tags(source: str) -> list[tuple[str, str]]:
    """List each Jinja tag's kind and code, in order, except for the `FACTS`."""
    tags: list[tuple[str, str]] = []
    try:
        for _, kind, text in Environment().lex(source):
            if kind.endswith("_begin"):
                tags.append((kind, ""))
            elif kind not in ("data", "whitespace") and not kind.endswith("_end"):
                tags[-1] = tags[-1][0], f"{tags[-1][1]} {text}"
    except TemplateError as error:
        raise InputError(f"the template would be wrong: {error}") from None
    facts = {("variable_begin", " " + fact.replace(".", " . ")) for fact in FACTS}
    return [tag for tag in tags if tag not in facts]
