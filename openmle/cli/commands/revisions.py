from pathlib import Path
from typing import TYPE_CHECKING

import click

from openmle.cli.options import json_option
from openmle.reports.terminal import answer, answer_json, table

if TYPE_CHECKING:
    from openmle_evo.experiments.revisions.forecasts import Cut, ForecastQuality, Forecasts
    from openmle_evo.experiments.revisions.transitions import Transitions

CUTS_SHOWN = 10


@click.command()
@click.argument("runs", metavar="RUN...", type=Path, nargs=-1, required=True)
@click.option(
    "--final", type=Path, metavar="RUN", multiple=True, help="Judge the threshold on this run. Repeatable."
)
@click.option(
    "--max-risk",
    type=click.FloatRange(0, 1),
    default=0.5,
    show_default=True,
    help="Of the programs that the threshold accepts, the share that may fail to beat their parent.",
)
@json_option
def revisions(runs: tuple[Path, ...], final: tuple[Path, ...], max_risk: float, as_json: bool) -> None:
    """Count what each operator fixed and broke, and score the chances that Improve stated.

    RUN is a run, a batch, an ablation or a tuning. Where its search had --forecast, this also chooses a
    value for --skip-below, and tries it on the --final runs, which must be on other data.

    \b
    Example:
      openmle revisions run1 run2 --final run3
    """
    from openmle_evo.experiments.revisions.forecasts import assess, refuse_shared_data
    from openmle_evo.experiments.revisions.transitions import read, transitions

    if not 0 <= max_risk <= 1:  # NaN passes click's range.
        raise click.BadParameter("it must be from 0 to 1.", param_hint="--max-risk")
    histories, held_out = read(runs), read(final)
    refuse_shared_data(histories, held_out)
    counted, forecasts = transitions(histories), assess(histories, held_out, max_risk)
    if as_json:
        rows = [row.model_dump() for row in counted]
        answer_json({"transitions": rows, "forecasts": forecasts and forecasts.model_dump()})
    else:
        answer(_transitions(counted) + (f"\n\n{_forecasts(forecasts)}" if forecasts else ""))


def _transitions(counted: list["Transitions"]) -> str:
    if not counted:
        return "These runs made no revisions."
    rows: list[tuple[object, ...]] = [
        (
            "good means",
            "operator",
            "mended",
            "broken",
            "stays good",
            "stays bad",
            "not run",
            "repair",
            "damage",
            "net",
        )
    ]
    for one in counted:
        counts = one.bad_to_good, one.good_to_bad, one.stays_good, one.stays_bad, one.not_run
        rates = _share(one.repair_rate), _share(one.damage_rate), _share(one.net_change, "+")
        rows.append((one.standard.replace("_", " "), one.operator, *counts, *rates))
    return table(rows)


def _forecasts(found: "Forecasts") -> str:
    curve = found.development.curve
    rows = [("chance at least", "coverage", "risk", "gains kept")] + [
        (f"{cut.threshold:g}", _share(cut.coverage), _share(cut.risk), _share(cut.gains_kept))
        for cut in curve[:: -(len(curve) // -CUTS_SHOWN)]
    ]
    lines = [_calibration("Development", found.development), table(rows)]
    if found.threshold:
        lines.append(f"Threshold: --skip-below {found.threshold.threshold:g}, which {_cut(found.threshold)}")
    else:
        lines.append(
            f"No threshold qualifies: none runs enough programs at a risk within {found.max_risk:.0%}."
        )
    if found.final:
        lines.append(_calibration("Final", found.final))
    if found.on_final:
        lines.append(f"On the final runs, the same threshold {_cut(found.on_final)}")
    return "\n".join(lines)


def _calibration(name: str, found: "ForecastQuality") -> str:
    return (
        f"{name}: {found.count:,} stated chances, and {found.success_rate:.0%} beat their parent. "
        f"Brier score {found.brier:.3f}; always stating that share scores {found.brier_of_base_rate:.3f}."
    )


def _cut(cut: "Cut") -> str:
    return (
        f"runs {cut.coverage:.0%} of the programs at a risk of {_share(cut.risk)}, "
        f"and keeps {_share(cut.gains_kept)} of the gains."
    )


def _share(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.0%}"
