"""Parse a model's reply into a program, in time linear in its length."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from openmle_evo.prompts.edits import OPENING, Edit, Unusable, apply, read_edit
from openmle_evo.records.context import Context
from openmle_evo.records.node import Program

LONGEST_PLAN = 600
LONGEST_NOTE = 400

_TAG = "(?:think|thinking|reasoning)"
_THINKS = re.compile(rf"\s*<{_TAG}>")
_THOUGHT = re.compile(rf"</{_TAG}>")
# Without an opening tag, a closing tag counts only at the edge of a line: a program may quote one.
_THOUGHT_ALONE = re.compile(rf"^</{_TAG}>|</{_TAG}>(?=[ \t]*\r?$|```)", re.MULTILINE)
_FENCE = re.compile(r"( *+)(`{3,}+|~{3,}+) *+([^\s`]*+)[^`]*+")
_FENCE_AFTER_PROSE = re.compile(r"([^`]++)(`{3,}+python3?)\s*+")
_IMPORT = re.compile(r"^(?:import|from [\w.]++ import) ", re.MULTILINE)
_CHANCE = re.compile(r"\bchance[ *:_`]{1,9}(\d{1,3}(?:\.\d{1,9})?) ?(%?)", re.IGNORECASE)
_HEADING = re.compile(r"^(#+ Plan\b:?|\**Plan\**:\**) *")
_NOTE = re.compile(r"[ *_#>-]{0,6}notebook[ *_]{0,3}:[ *_]{0,3}(.*)", re.IGNORECASE)
_DROP = re.compile(r"[ *_#>-]{0,6}strike out[ *_]{0,3}:(.*)", re.IGNORECASE)
_PASS = re.compile(r"[ *_#>`]{0,6}PASS\b[ *_`:.-]{0,4}(.*)")
_PYTHON = frozenset({"python", "python3", "py"})


def parse(reply: str, context: Context, *, truncated: bool = False) -> Program:
    """Read a whole program, or edits to the first parent. An unusable reply gives empty code and the reason.

    A truncated reply is never used, since a program inside it may be a discarded thought.
    """
    program = parse_script(reply, context.parents[0].code if context.parents else None, truncated=truncated)
    if context.forecast and program.code:
        return program.model_copy(update={"chance": _chance(split_reasoning(reply)[1])})
    return program


def parse_script(reply: str, parent: str | None = None, *, truncated: bool = False) -> Program:
    """As `parse`, for a reply that answers no move. `parent` is the code that any edits apply to."""
    if truncated:
        return Program(code="", plan="The reply was cut off at the output limit.")
    try:
        return _program(split_reasoning(reply)[1].replace("\r\n", "\n"), parent)
    except Unusable as reason:
        return Program(code="", plan=str(reason))


def split_reasoning(reply: str) -> tuple[str, str]:
    """Split a reply into the reasoning that a server left inline, and the answer after it."""
    if opening := _THINKS.match(reply):
        closing = _THOUGHT.search(reply)
        if not closing:
            return reply[opening.end() :], ""
        return reply[opening.end() : closing.start()], reply[closing.end() :]
    if closing := _THOUGHT_ALONE.search(reply):
        return reply[: closing.start()], reply[closing.end() :]
    return "", reply


def _chance(answer: str) -> float | None:
    """Read the last stated chance of a gain, given as a percentage or as a fraction."""
    stated = [float(number) / (100 if percent else 1) for number, percent in _CHANCE.findall(answer)]
    return stated[-1] if stated and stated[-1] <= 1 else None


@dataclass
class _Block:
    code: str
    tagged: bool
    edits_before: int

    @property
    def likeness(self) -> tuple[bool, bool, bool]:
        """Ranks a program above the fragments, commands and sample output that may surround it."""
        imports = bool(_IMPORT.search(self.code))
        return (
            imports,
            imports and ("submission" in self.code or "def fit(" in self.code),
            imports or self.tagged,
        )


@dataclass
class _Parts:
    prose: list[str] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)

    def read(self, lines: Iterator[str]) -> None:
        for line in lines:
            if (joined := _FENCE_AFTER_PROSE.fullmatch(line)) and joined[1].strip():
                self.prose.append(joined[1])
                line = joined[2]
            if OPENING.fullmatch(line.strip()):
                self.edits.append(read_edit(lines))
            elif fence := _FENCE.fullmatch(line):
                self._read_block(fence, lines)
            else:
                self.prose.append(line)

    def _read_block(self, fence: re.Match[str], lines: Iterator[str]) -> None:
        indent, marks, language = len(fence[1]), fence[2], fence[3].lower()
        body: list[str] = []
        edits_before = len(self.edits)
        for line in lines:
            bare = line.strip()
            depth = len(line) - len(line.lstrip(" "))
            if bare.startswith(marks) and not bare.strip(marks[0]) and depth < indent + 4:
                break
            if OPENING.fullmatch(bare):
                self.edits.append(read_edit(lines))
            else:
                body.append(line[min(indent, depth) :])
        else:
            raise Unusable("The reply ends inside a code fence.")
        code = "\n".join(body)
        if len(self.edits) == edits_before and code.strip() and (language in _PYTHON or not language):
            self.blocks.append(_Block(code, bool(language), edits_before))


def _program(answer: str, parent: str | None) -> Program:
    if not answer.strip():
        raise Unusable("The reply holds no answer.")
    parts = _Parts()
    parts.read(iter(answer.split("\n")))
    written = _written(parts.prose)
    block = max(reversed(parts.blocks), key=lambda block: block.likeness, default=None)
    # Beside edits a block is an illustration, unless it is a whole program that has the last word.
    if block and (not parts.edits or (all(block.likeness) and block.edits_before == len(parts.edits))):
        code = block.code
    elif parts.edits:
        if parent is None:
            raise Unusable("The reply has edits, but there is no program to edit.")
        code = apply(parts.edits, parent)
    elif answer.lstrip().startswith(("import ", "from ", "#", '"""')) and _IMPORT.search(answer):
        return Program(code=answer.strip() + "\n")
    elif any(map(_PASS.match, parts.prose)):
        return written.model_copy(update={"passed": True})
    else:
        raise Unusable("The reply holds no Python program.")
    if not code.strip():
        raise Unusable("The edits leave no program.")
    return written.model_copy(update={"code": code.strip("\n") + "\n"})


def _written(prose: list[str]) -> Program:
    """Read the plan, and the lines that are meant for the notebook."""
    plan: list[str] = []
    note: list[str] = []
    dropped: list[str] = []
    for line in prose:
        if found := _NOTE.match(line):
            note += found[1].split()
        elif found := _DROP.match(line):
            dropped += re.findall(r"\d{1,9}", found[1])
        else:
            plan += line.split()
    return Program(
        code="",
        plan=_HEADING.sub("", " ".join(plan))[:LONGEST_PLAN],
        note=" ".join(note)[:LONGEST_NOTE],
        dropped_notes=tuple(map(int, dropped[:20])),
    )
