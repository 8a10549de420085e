"""What a user asks of a run from outside it, and the runs of the user's own commands."""

from typing import Literal

from openmle_gym.record import Record

STOPPED = "the user stopped it"
"""The reason that a run gives after `openmle stop`."""
LONGEST_ADVICE = 2000
"""In characters, for one `tell`."""


class Request(Record):
    """Advice, a program to judge, or an order to stop. Ids sort by the time at which they were made."""

    id: str
    kind: Literal["advice", "program", "stop", "stop_node"]
    text: str = ""
    """The advice, or the program's code."""
    name: str = ""
    """The program's file."""
    node: int | None = None
    """The node to stop."""
    digest: str = ""
    """The program's, once the run has taken it."""
    note: str = ""
    """Why the run did not act on it when it took it, if it did not."""
    held: bool = False
    """The program could not run before a resume."""


class HookRun(Record):
    """One run of a user's command. The command itself is never stored, and may hold a secret."""

    id: str
    event: Literal["best", "end"]
    node: int | None
    outcome: str
