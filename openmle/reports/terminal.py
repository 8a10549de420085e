"""Write to the terminal. Text from data, programs and models cannot carry control codes into it."""

import contextlib
import json
import re
import sys
from collections.abc import Sequence

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(line: str) -> None:
    """Write a line of progress to stderr. A run outlives whatever was reading it."""
    with contextlib.suppress(OSError):
        print(CONTROL.sub("?", line), file=sys.stderr, flush=True)


def answer(text: str) -> None:
    """Write a command's result to stdout."""
    print(CONTROL.sub("?", text))


def answer_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align rows of cells in columns."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
