"""An ablation's report in words: tables and notes that the terminal and the page share."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import pandas as pd

from openmle.reports.terminal import table
from openmle_evo.experiments.ablation.report import Comparison, Report
from openmle_evo.experiments.ablation.sampling import Sampling
from openmle_evo.experiments.statistics import Effect
from openmle_gym.system.digits import score_text

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.costs import ArmCost

TextTable = list[tuple[str, ...]]
"""Rows of cells. The first is the heading."""

MEASURES = {
    "best": "best program",
    "ensemble": "ensemble",
    "equal_cost": "best at equal {}",
    "matched_sampling": "best, sampling given the same {}",
}
UNITS = {
    "nodes": "nodes",
    "tokens": "tokens",
    "sandbox_seconds": "sandbox seconds",
    "wall_seconds": "wall seconds",
}
FINDINGS = {
    "better": "the ensemble is better",
    "worse": "the ensemble is worse",
    "identical": "the ensembles are identical",
    "inconclusive": "no clear difference between the ensembles",
}
SHOWN_MISSING = 5


def account(report: Report) -> str:
    """Format the whole report for the terminal."""
    tables = (table(rows(report)) for rows in (comparisons, arms, scores, settings))
    return "\n\n".join([verdict(report), scope(report), *tables, "\n".join(notes(report))])


def verdict(report: Report) -> str:
    """Say what each contrast showed, ensemble against ensemble."""
    sentences = []
    for one in (one for one in report.comparisons if one.measure == "ensemble"):
        if (effect := one.effect) is None:
            sentences.append(f"{one.contrast}: not put to the test.")
            continue
        within = "" if effect.low is None else f", 95% interval {interval(effect)}"
        size = "" if effect.verdict == "identical" else f" ({effect.difference:+.4f} in skill{within})"
        sentences.append(f"{one.contrast}: {FINDINGS[effect.verdict]}{size}.")
    return " ".join(sentences)


def scope(report: Report) -> str:
    """Say what was measured, and on how many tasks and runs."""
    tasks = report.tasks[0] if len(report.tasks) == 1 else f"{len(report.tasks)} tasks"
    return (
        f"Skill on rows that no search saw (0 is a constant guess, 1 is perfect): {tasks}, "
        f"{report.pairs} run(s) of each arm."
    )


def measure(comparison: Comparison) -> str:
    return MEASURES[comparison.measure].format(UNITS[comparison.unit or "nodes"])


def comparisons(report: Report) -> TextTable:
    """Tabulate each contrast's effect, interval and verdict."""
    rows: TextTable = [
        ("contrast", "measure", "effect", "95% interval", "p", "Holm", "win/tie/loss", "verdict")
    ]
    for one in report.comparisons:
        figures: tuple[str, ...] = ("-",) * 5 + ("degenerate",)
        if effect := one.effect:
            ps = ["-" if p is None else f"{p:.2g}" for p in (effect.p, effect.adjusted)]
            figures = (f"{effect.difference:+.4f}", interval(effect), *ps, tally(effect), effect.conclusion)
        rows.append((one.contrast, measure(one), *figures))
    return rows


def arms(report: Report) -> TextTable:
    """Tabulate each arm's skill and cost."""
    rows: TextTable = [("arm", "best", "ensemble", "failed", "nodes", "tokens", "sandbox s", "fired, in all")]
    for arm in report.arms:
        fired = ", ".join(f"{name} {count:,}" for name, count in arm.fired.items()) or "-"
        costs = f"{arm.nodes:,.0f}", f"{arm.tokens:,.0f}", f"{arm.sandbox_seconds:,.1f}"
        rows.append((arm.name, f"{arm.best:.4f}", f"{arm.ensemble:.4f}", str(arm.failures), *costs, fired))
    return rows


def scores(report: Report) -> TextTable:
    """Tabulate each task's mean score in its own metric, by arm. A mean leaves out the runs that failed."""
    rows: TextTable = [("task", "metric", *(arm.name for arm in report.arms))]
    for task in report.tasks:
        cells = [cell for cell in report.cells if cell.task == task]
        own = ([c.score for c in cells if c.arm == arm.name and c.score is not None] for arm in report.arms)
        rows.append(
            (task, cells[0].metric, *(score_text(fmean(found), 4) if found else "-" for found in own))
        )
    return rows


def settings(report: Report) -> TextTable:
    """Tabulate who wrote each arm's programs, what that cost and won, and the arm's settings."""
    rows: TextTable = [("arm", "proposers", "dollars", "medals", "settings")]
    for arm in report.arms:
        own = " ".join(f"{name}={json.dumps(value)}" for name, value in arm.settings.items())
        rows.append((arm.name, ", ".join(arm.proposers), f"{arm.dollars:,.2f}", str(arm.medals), own))
    return rows


def results_csv(report: Report) -> str:
    """Give a line for each run. Names are those of its folder, so no cell can be a spreadsheet's formula."""
    rows = (
        {"arm": Path(cell.folder).parent.name}
        | cell.model_dump(include={"task", "seed", "rows", "metric", "score", "medal", "dollars"})
        | {"best_skill": cell.best, "ensemble_skill": cell.ensemble}
        | cell.cost.model_dump()
        for cell in report.cells
    )
    return pd.DataFrame(rows).to_csv(index=False)


def costs(arms: Sequence["ArmCost"]) -> str:
    """Format what `ablate --dry-run` estimates."""

    def span(spans: Iterable[tuple[float, float] | None], form: str) -> str:
        known = list(spans)
        if None in known:
            return "unknown: give the prices"
        ends = (f"{sum(end):{form}}" for end in zip(*filter(None, known), strict=True))
        return " to ".join(dict.fromkeys(ends))

    rows: TextTable = [("arm", "runs", "hours", "tokens", "dollars")]
    for name, own in [*((one.arm, [one]) for one in arms), ("in all", arms)]:
        spent = span((a.hours for a in own), ",.2f"), span((a.tokens for a in own), ",.0f")
        rows.append((name, str(sum(a.runs for a in own)), *spent, span((a.dollars for a in own), ",.2f")))
    return f"{table(rows)}\n\nFits are assumed to take from a tenth of their `seconds` to all of them."


def interval(effect: Effect) -> str:
    return "-" if effect.low is None else f"[{effect.low:+.4f}, {effect.high:+.4f}]"


def tally(effect: Effect) -> str:
    return f"{effect.wins}/{effect.ties}/{effect.losses}"


def notes(report: Report) -> list[str]:
    """List the statistical method and the caveats."""
    lines = []
    if effect := next((one.effect for one in report.comparisons if one.effect), None):
        method = {
            "t": "Paired t intervals",
            "bootstrap": "Bootstrap intervals",
            None: "Too few pairs for intervals",
        }
        reach = (
            "each with its seeds averaged" if effect.over == "tasks" else "so this holds for that task alone"
        )
        lines.append(f"{method[effect.method]} over {effect.over}, {reach}.")
        lines.append("Verdicts use p after Holm's correction across the table.")
    lines.append("Costs are means per run. A run with no working program has a skill of -1.")
    for arm in report.arms:
        if arm.degenerate:
            idle = ", ".join(name for name in arm.under_test if not arm.fired[name])
            lines.append(f"{arm.name} is degenerate: {idle} never fired, so it was not put to the test.")
    lines += map(_against_sampling, report.sampling)
    if report.missing:
        some = "; ".join(f"{folder} ({why})" for folder, why in list(report.missing.items())[:SHOWN_MISSING])
        lines.append(
            f"{len(report.missing)} run(s) have no result and are left out with their pairs: {some}."
        )
    return lines


def _against_sampling(one: Sampling) -> str:
    unit, bound = UNITS[one.unit], "" if one.reached else "over "
    short = f" In {one.short} run(s) sampling fell short, so both stop at its cost." if one.short else ""
    return (
        f"{one.arm} cost {_amount(one.cost)} {unit}, or {one.drafts:,.1f} drafts.{short} "
        f"To match its skill, {one.baseline} needs {bound}{_amount(one.equivalent)}: "
        f"an efficiency of {bound}{one.efficiency:.2f}."
    )


def _amount(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"
