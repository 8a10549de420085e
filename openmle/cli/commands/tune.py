from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openmle.cli.interrupts import resumable
from openmle.cli.options import json_option, options, search_options
from openmle.reports.terminal import answer, answer_json

if TYPE_CHECKING:
    from openmle_evo.experiments.harness_tuning.record import TuningRecord


@click.command()
@options(
    ("--evolve", "TASK...", "A task on which edits are measured. Repeatable."),
    ("--holdout", "TASK...", "A task that is scored once, at the end. Repeatable."),
    ("--rounds", "N", "Rounds of two candidates each. By default, 10."),
    ("--repeats", "N", "Runs of the starting harness, from which the noise is measured. By default, 3."),
)
@click.option("--gates/--no-gates", default=None, help="Off, any edit that scores higher is kept.")
@click.option("--out", type=Path, metavar="DIR", help="Its folder. By default, a new one under runs/.")
@json_option
@search_options
def tune(out: Path | None, as_json: bool, **flags: Any) -> None:
    """Edit the harness (settings and prompts), and keep only the edits that measure better.

    DIR gets harness.toml, for `openmle search --config`. The first --model proposes the edits; with none,
    they are drawn at random. Budgets are each search's, by default 50 nodes, but the caps on tokens and
    money are for the whole tuning. The same command resumes.

    \b
    Example:
      openmle tune --evolve wells --evolve diabetes --holdout titanic --rounds 10 --evals 30 --out tuned
    """
    from openmle.api import experiments
    from openmle.api.arguments import new_folder
    from openmle.cli.live import watch

    out = out or new_folder()
    with resumable(out), watch():
        record = experiments.tune(out=out, **flags)
    conclude(record, out, as_json)


def conclude(record: "TuningRecord", out: Path, as_json: bool) -> None:
    from openmle.reports.text import tuning
    from openmle_evo.output_folder import HARNESS, REPORT

    if as_json:
        answer_json(record.model_dump(mode="json"))
    else:
        answer(f"{tuning.account(record)}\n\nHarness: {out / HARNESS}\nPlot: {out / REPORT}")
