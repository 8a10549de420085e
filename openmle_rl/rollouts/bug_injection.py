"""Inject bugs into working programs, to give Debug examples where real failures are too few."""

import re
from collections.abc import Iterator
from random import Random

from openmle_evo.records.node import Program

BUGS = (
    (r"(?<=[\"'])input/", "", "Read the data from the input folder."),
    (r"submission(?=\.csv)", "predictions", "Write the predictions to submission.csv."),
    (r"(?m)^(from \S+ )?import .*\n", "", "Add the missing import."),
    (r"(?m)^\w+ = .*[^(\[{,\n]\n", "", "Restore the missing step."),
    (r"(?<=\.)(\w{3,})\w(?=\()", r"\1", "Correct the method's name."),
    (r"(\w{4,})\w(?==[^=])", r"\1", "Correct the argument's name."),
    (r"(?<=\[\")([^\"\n]+)(?=\"\])", r"\1s", "Correct the column's name."),
    (r", index=False", "", "Leave the index out of the submission."),
    (r"(?m)\)$", "", "Close the bracket."),
)
"""What to find, what to replace it with, and the plan that fixes it."""


def broken_versions(code: str, random: Random) -> Iterator[tuple[str, Program]]:
    """Yield a broken version for each kind of bug, with its repair. Only running it shows if it fails."""
    for pattern, bug, plan in random.sample(BUGS, len(BUGS)):
        if places := list(re.finditer(pattern, code)):
            place = random.choice(places)
            yield (
                code[: place.start()] + place.expand(bug) + code[place.end() :],
                Program(code=code, plan=plan),
            )
