from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openmle.cli.interrupts import resumable
from openmle.cli.options import json_option, search_options
from openmle.reports.terminal import answer, answer_json

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.report import Report


@click.command()
@click.argument("preset")
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option("--out", type=Path, metavar="DIR", help="Its folder. By default, a new one under runs/.")
@click.option(
    "--arm",
    "arms",
    metavar="'NAME: SETTING=VALUE ...'",
    multiple=True,
    help="With custom: an arm, or a config FILE.toml for one. Repeat it; the first is the control.",
)
@click.option(
    "--dry-run", is_flag=True, help="Print the runs, hours and dollars. Nothing is sent, run or written."
)
@json_option
@search_options
def ablate(
    preset: str,
    tasks: tuple[str, ...],
    out: Path | None,
    arms: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    config: Path | None,
    **flags: Any,
) -> int:
    """Measure what a part of the search is worth, with paired runs scored on unseen rows.

    PRESET is crossover, memory, priors, ensemble, strategies, model-crossover (with two --model) or custom.
    Unless told otherwise, each arm gets 5 seeds of 50 nodes on each task. The same command resumes.

    \b
    Examples:
      openmle ablate crossover titanic diabetes wells --seeds 5 --evals 100 --out cross
      openmle ablate custom wells --arm evo --arm 'climb: strategy=greedy tuning=false' --out climb
    """
    from openmle.api import experiments
    from openmle.api.arguments import new_folder
    from openmle.cli.live import watch

    if dry_run:
        from openmle.reports.text.ablation import costs

        found = experiments.ablation_costs(preset, tasks, arms=arms, config=config, **flags)
        if as_json:
            answer_json({"arms": [arm.model_dump(mode="json") for arm in found]})
        else:
            answer(costs(found))
        return 0
    out = out or new_folder()
    with resumable(out), watch():
        report = experiments.ablate(preset, tasks, arms=arms, out=out, config=config, **flags)
    return conclude(report, out, as_json)


def conclude(report: "Report", out: Path, as_json: bool) -> int:
    from openmle.reports.text import ablation
    from openmle_evo.output_folder import REPORT

    if as_json:
        answer_json(report.model_dump(mode="json"))
    else:
        answer(f"{ablation.account(report)}\n\nPlots: {out / REPORT}")
    return 1 if report.missing else 0
