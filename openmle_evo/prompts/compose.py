"""From a program to the reply that a model should have given for it: the inverse of `parse`."""

from difflib import SequenceMatcher

from openmle_evo.prompts.render import fenced
from openmle_evo.prompts.replies import parse
from openmle_evo.records.context import Context
from openmle_evo.records.node import Program


def compose(program: Program, context: Context) -> str | None:
    """Write the shortest reply that parses to the program, or None. Only Improve and Debug may use edits."""
    bodies = [fenced(program.code, "python")]
    if context.operator in ("improve", "debug"):
        bodies.append(_edits(context.parents[0].code, program.code))
    replies = sorted((f"{program.plan}\n{body}".strip() for body in bodies), key=len)
    return next((reply for reply in replies if gives(reply, context, program.code)), None)


def gives(reply: str, context: Context, code: str) -> bool:
    """Whether the reply parses to this code."""
    return parse(reply, context).code.strip() == code.strip()


def _edits(before: str, after: str) -> str:
    """Write the difference as edits, each widened until it matches once after the edits before it."""
    old, new = before.split("\n"), after.split("\n")
    edits = []
    for kind, start, stop, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        lines, low, high = new[:first] + old[start:], first, first + stop - start
        while not _singular(lines, low, high) and high - low < len(lines):
            low, high = (low - 1, high) if low else (low, high + 1)
        replacement = lines[low:first] + new[first:last] + lines[first + stop - start : high]
        edits += ["<<<<<<< SEARCH", *lines[low:high], "=======", *replacement, ">>>>>>> REPLACE"]
    return "\n".join(edits)


def _singular(lines: list[str], low: int, high: int) -> bool:
    part = lines[low:high]
    places = sum(lines[at : at + len(part)] == part for at in range(len(lines)))
    return places == 1 and bool("".join(part).strip())
