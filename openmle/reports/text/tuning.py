"""A tuning's record in words, which the terminal and the page share."""

import shlex
import textwrap
from pathlib import Path

from openmle.reports.terminal import table
from openmle.reports.text.ablation import UNITS, TextTable
from openmle_evo import output_folder
from openmle_evo.experiments.ablation.pairs import cost_unit
from openmle_evo.experiments.harness_tuning.record import TuningRecord

WIDEST = 70
UNMEASURED = "The tuning has not yet measured the starting harness."


def standing(record: TuningRecord, folder: Path) -> str:
    """Format a tuning that may not have ended, and say whether it is under way."""
    parts = [account(record) if record.repeats else UNMEASURED]
    if not record.holdout:
        carry_on = f"It was interrupted. To carry on: openmle resume {shlex.quote(str(folder))}"
        parts.append("It is under way." if output_folder.is_locked(folder) else carry_on)
    return "\n\n".join(parts)


def account(record: TuningRecord) -> str:
    """Format the whole tuning for the terminal."""
    rows = [(*row[:-2], textwrap.shorten(row[-2], WIDEST), row[-1]) for row in candidates(record)]
    return "\n\n".join([scope(record), table(rows), "\n".join(outcome(record))])


def unit(record: TuningRecord) -> str:
    """Name the unit in which the tuning measures cost."""
    return UNITS[cost_unit([record.plan.settings])]


def scope(record: TuningRecord) -> str:
    """Describe the starting harness and the noise."""
    start = record.baseline
    return (
        f"On {len(record.plan.evolve)} task(s), the starting harness has a skill of {start.skill:.4f} for "
        f"{start.cost:,.1f} {unit(record)} a search. Its {len(record.repeats)} repeats put the noise at "
        f"{record.tolerance:.4f} in skill and {record.cost_tolerance:.0%} in cost."
    )


def candidates(record: TuningRecord) -> TextTable:
    """Tabulate each candidate's edits, score and verdict."""
    rows: TextTable = [("candidate", "purpose", "skill", "gain", "cost", "verdict", "edits", "reason")]
    for one in record.candidates:
        figures = ("-",) * 3
        if one.score:
            figures = f"{one.score.skill:.4f}", f"{one.gain:+.4f}", f"{one.score.cost:,.1f}"
        edits = "; ".join(map(str, one.edits)) or "-"
        rows.append((one.name, one.purpose, *figures, one.verdict, edits, one.reason))
    return rows


def outcome(record: TuningRecord) -> list[str]:
    """List the edits that were kept, and the held-out scores."""
    kept = [f"{one.name} ({', '.join(sorted(one.components))})" for one in record.accepted]
    none = (
        "No edit earned its place: the starting harness stays." if record.holdout else "No edit is kept yet."
    )
    lines = [f"Kept: {', '.join(kept)}." if kept else none]
    if tokens := sum(one.tokens for one in record.candidates):
        lines.append(f"Proposing edits took {tokens:,} tokens.")
    if held := record.holdout:
        lines += [
            f"Held out, {name}: a skill of {score.skill:.4f} for {score.cost:,.1f} {unit(record)} a search."
            for name, score in (("the starting harness", held.start), ("the tuned one", held.tuned))
            if score
        ]
        if held.effect:
            lines.append(f"Tuned less start, with its 95% interval: {held.effect}.")
    return lines
