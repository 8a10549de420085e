"""Slips put into working programs, to give Debug examples where real failures are too few."""

import re
from collections.abc import Iterator
from random import Random

from openmle_evo.records.node import Program

SLIPS = (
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
"""What to find, what to make of it, and the plan that mends it."""


def faults(code: str, random: Random) -> Iterator[tuple[str, Program]]:
    """One broken version for each kind of slip, with its repair. Only running it shows whether it fails."""
    for pattern, slip, plan in random.sample(SLIPS, len(SLIPS)):
        if places := list(re.finditer(pattern, code)):
            place = random.choice(places)
            yield (
                code[: place.start()] + place.expand(slip) + code[place.end() :],
                Program(code=code, plan=plan),
            )
