"""A tuning's ledger in words, which the terminal and the page share."""

import shlex
import textwrap
from pathlib import Path

from openmle.reports.terminal import table
from openmle.reports.text.ablation import UNITS, TextTable
from openmle_evo import output_folder
from openmle_evo.experiments.ablation.pairs import currency
from openmle_evo.experiments.harness_tuning.ledger import TuningRecord

WIDEST = 70
UNMEASURED = "The tuning has not yet measured the starting harness."


def standing(ledger: TuningRecord, folder: Path) -> str:
    """The account of a tuning that may not have ended."""
    parts = [account(ledger) if ledger.repeats else UNMEASURED]
    if not ledger.holdout:
        carry_on = f"It was interrupted. To carry on: openmle resume {shlex.quote(str(folder))}"
        parts.append("It is under way." if output_folder.is_locked(folder) else carry_on)
    return "\n\n".join(parts)


def account(ledger: TuningRecord) -> str:
    rows = [(*row[:-2], textwrap.shorten(row[-2], WIDEST), row[-1]) for row in candidates(ledger)]
    return "\n\n".join([scope(ledger), table(rows), "\n".join(outcome(ledger))])


def unit(ledger: TuningRecord) -> str:
    return UNITS[currency([ledger.plan.settings])]


def scope(ledger: TuningRecord) -> str:
    start = ledger.baseline
    return (
        f"On {len(ledger.plan.evolve)} task(s), the starting harness has a skill of {start.skill:.4f} for "
        f"{start.cost:,.1f} {unit(ledger)} a search. Its {len(ledger.repeats)} repeats put the noise at "
        f"{ledger.tolerance:.4f} in skill and {ledger.cost_tolerance:.0%} in cost."
    )


def candidates(ledger: TuningRecord) -> TextTable:
    rows: TextTable = [("candidate", "purpose", "skill", "gain", "cost", "verdict", "edits", "reason")]
    for one in ledger.candidates:
        figures = ("-",) * 3
        if one.score:
            figures = f"{one.score.skill:.4f}", f"{one.gain:+.4f}", f"{one.score.cost:,.1f}"
        edits = "; ".join(map(str, one.edits)) or "-"
        rows.append((one.name, one.purpose, *figures, one.verdict, edits, one.reason))
    return rows


def outcome(ledger: TuningRecord) -> list[str]:
    kept = [f"{one.name} ({', '.join(sorted(one.components))})" for one in ledger.accepted]
    none = (
        "No edit earned its place: the starting harness stays." if ledger.holdout else "No edit is kept yet."
    )
    lines = [f"Kept: {', '.join(kept)}." if kept else none]
    if tokens := sum(one.tokens for one in ledger.candidates):
        lines.append(f"Proposing edits took {tokens:,} tokens.")
    if held := ledger.holdout:
        lines += [
            f"Held out, {name}: a skill of {score.skill:.4f} for {score.cost:,.1f} {unit(ledger)} a search."
            for name, score in (("the starting harness", held.start), ("the tuned one", held.tuned))
            if score
        ]
        if held.effect:
            lines.append(f"Tuned less start, with its 95% interval: {held.effect}.")
    return lines
