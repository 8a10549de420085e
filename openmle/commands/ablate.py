import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openmle.commands.options import json_option, search_options, sources
from openmle.terminal import answer, answer_json, say
from openmle_gym.errors import InputError

if TYPE_CHECKING:
    from openmle_evo.batch import Batch

JSON = "report.json"
PAGE = "report.html"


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
@json_option
@search_options
def ablate(
    preset: str,
    tasks: tuple[str, ...],
    out: Path | None,
    arms: tuple[str, ...],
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
    from openmle.arms import arms_of
    from openmle_evo.experiments.design import design
    from openmle_evo.folders import BATCH

    described = sources(tasks, flags)
    batch = design(described, *arms_of(preset, arms, flags, config))
    out = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    for name in (JSON, PAGE):
        if (out / name).exists() and not (out / BATCH).exists():
            raise InputError(f"{out / name} exists and would be overwritten. Choose another --out.")
    return conduct(batch, out, as_json)


def conduct(batch: "Batch", out: Path, as_json: bool) -> int:
    """Run or resume an ablation, and write its findings beside its cells."""
    from openmle.live import watch
    from openmle_evo import folders
    from openmle_evo.experiments import runner

    try:
        with watch():
            report = runner.ablate(batch, out, say)
    except KeyboardInterrupt:
        advice = f" To carry on: openmle resume {shlex.quote(str(out))}" if folders.holds_a_run(out) else ""
        say(f"Stopped.{advice}")
        return 1

    from openmle import findings
    from openmle.pages import ablation

    folders.replace(out / JSON, report.model_dump_json(indent=1).encode())
    folders.replace(out / PAGE, ablation.page(report).encode())
    if as_json:
        answer_json(report.model_dump(mode="json"))
    else:
        answer(f"{findings.account(report)}\n\nPlots: {out / PAGE}")
    return 1 if report.missing else 0
