"""Cut a competition's prizes, timeline and credits from its description."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

HEADING = re.compile(r"(#{1,6})(?!#)(.+)|\*\*([^*]+)\*\*:?\s*$")
FENCE = re.compile(r" {0,3}(```|~~~)")
BOLD = 7
"""The level of a line that is all bold, which some descriptions use as a heading."""
CREDITS = re.compile(r"citations?|how to cite|acknowledge?ments?")
RULES = re.compile(
    r"((competition|contest) )?"
    r"(prizes?|awards?|timeline|important dates|eligibility|teams?|team (rules|limits|mergers))"
)
CONTEST = re.compile(r"\b(competition|contest|kaggle|leaderboard|submission|(1st|first) (place|prize))", re.I)
"""A section under one of `RULES` needs such a word: a clinical study has a timeline and eligibility too."""
TASK = re.compile(r"\b(data|file|column|field|feature|target|task|evaluat|metric|scor|submission|descri)")
"""A heading with such a word is kept wherever it stands, since headings are often nested wrongly."""


class _Section(NamedTuple):
    level: int
    title: str
    lines: list[str]


def abridged(description: str) -> str:
    """Leave out the sections whose headings show that they are no part of the task, and their subsections."""
    sections, kept, start = list(_sections(description)), [], 0
    while start < len(sections):
        first = sections[start]
        parts = [first]
        if CREDITS.fullmatch(first.title) or RULES.fullmatch(first.title):
            parts += _subsections(first, sections[start + 1 :])
        lines = [line for part in parts for line in part.lines]
        if CREDITS.fullmatch(first.title) or (
            RULES.fullmatch(first.title) and CONTEST.search("".join(lines))
        ):
            start += len(parts)
        else:
            kept += first.lines
            start += 1
    return "".join(kept)


def _subsections(section: _Section, following: list[_Section]) -> Iterator[_Section]:
    return takewhile(lambda other: other.level > section.level and not TASK.search(other.title), following)


def _sections(text: str) -> Iterator[_Section]:
    section, fence = _Section(0, "", []), ""
    for line in text.splitlines(keepends=True):
        if mark := FENCE.match(line):
            fence = "" if fence == mark[1] else fence or mark[1]
        elif not fence and (heading := HEADING.match(line)):
            yield section
            title = (heading[2] or heading[3]).strip(" \t\r#*:").lower()
            section = _Section(len(heading[1] or "") or BOLD, title, [])
        section.lines.append(line)
    yield section
