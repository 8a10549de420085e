"""Search-and-replace edits: reading them from a reply's lines, and applying them to a program."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

OPENING = re.compile(r"<{5,9} ?SEARCH>?")
DIVIDER = re.compile(r"={5,9}")
CLOSING = re.compile(r">{5,9} ?REPLACE")
# Each edit reads the whole program, so the limit keeps the work linear.
MOST_EDITS = 64


class Unusable(Exception):
    """The reply gives no program. The message says why, in words that a model could act on."""


class Edit(NamedTuple):
    """The lines to find, and the lines to put in their place."""

    search: list[str]
    replace: list[str]


def read_edit(lines: Iterator[str]) -> Edit:
    """Consume one edit whose opening line has just been read."""
    return Edit(_until(DIVIDER, lines), _until(CLOSING, lines))


def apply(edits: Sequence[Edit], code: str) -> str:
    """Apply all the edits in order, or raise `Unusable`."""
    if len(edits) > MOST_EDITS:
        raise Unusable(f"The reply has more than {MOST_EDITS} edits.")
    before = lines = code.replace("\r\n", "\n").split("\n")
    for number, edit in enumerate(edits, 1):
        lines = _applied(edit, lines, number)
    if _trimmed(lines) == _trimmed(before):
        raise Unusable("The edits change nothing.")
    return "\n".join(lines)


def _until(marker: re.Pattern[str], lines: Iterator[str]) -> list[str]:
    taken: list[str] = []
    for line in lines:
        if marker.fullmatch(line.strip()):
            return taken
        if OPENING.fullmatch(line.strip()):
            break
        taken.append(line)
    raise Unusable("An edit is not finished.")


def _applied(edit: Edit, lines: list[str], number: int) -> list[str]:
    search = "\n".join(edit.search).strip()
    if not search:
        raise Unusable(f"Edit {number} has no search text.")
    text, needle = _trimmed(lines), _trimmed(edit.search)
    if needle in text:
        first = text.count("\n", 0, _only(needle, text, number))
        return lines[:first] + edit.replace + lines[first + len(edit.search) :]
    # Models often quote part of a line, or leave out its indentation. Only one line for one is safe then.
    if len(edit.search) > 1 or len(edit.replace) > 1:
        raise Unusable(f"The search text of edit {number} is not in the program.")
    code = "\n".join(lines)
    start = _only(search, code, number)
    return f"{code[:start]}{''.join(edit.replace).strip()}{code[start + len(search) :]}".split("\n")


def _only(needle: str, text: str, number: int) -> int:
    start = text.find(needle)
    if start < 0:
        raise Unusable(f"The search text of edit {number} is not in the program.")
    if text.find(needle, start + 1) >= 0:
        raise Unusable(f"The search text of edit {number} matches more than once.")
    return start


def _trimmed(lines: Sequence[str]) -> str:
    """Join the lines with a newline at each end, so that a match of two such texts covers whole lines."""
    return "\n".join(["", *(line.rstrip() for line in lines), ""])
