import time
from pathlib import Path
from typing import Any

import click

from openmle.cli.commands import ablate, tune
from openmle.cli.interrupts import resumable
from openmle.cli.options import (
    budget_options,
    cluster_options,
    data_option,
    hook_options,
    model_options,
    sandbox_options,
    search_options,
)
from openmle.reports.terminal import answer


@click.command()
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option("--out", type=Path, metavar="RUN", help="The run's folder. By default, a new one under runs/.")
@click.option(
    "--dry-run", is_flag=True, help="Print the plan and the first prompt. Nothing is sent, run or written."
)
@search_options
@hook_options
def search(tasks: tuple[str, ...], out: Path | None, dry_run: bool, **flags: Any) -> int:
    """Search for the best program for a task.

    TASK is a built-in name, a folder, or a table with --target. The run's folder gets best.py and, if
    there are test rows, submission.csv.

    \b
    Examples:
      openmle search train.csv --target price --test test.csv --budget 5m --out run
      openmle search ./competition --model NAME --base-url http://localhost:8000/v1 --budget 12h
    """
    started = time.monotonic()
    from openmle.api import searching
    from openmle.api.arguments import new_folder
    from openmle.cli.live import watch

    if dry_run:
        from openmle.reports.text.plan import describe

        del flags["on_best"], flags["on_end"]
        answer(describe(searching.dry_run(tasks, **flags)))
        return 0
    out = out or new_folder()
    with resumable(out), watch():
        searching.search(tasks, out=out, started=started, **flags)
    return _conclude(out)


@click.command()
@click.argument("run", type=Path)
@budget_options
@model_options
@sandbox_options
@cluster_options
@data_option
@hook_options
def resume(run: Path, **flags: Any) -> int:
    """Continue an interrupted run or batch, or give a finished one a larger budget.

    A budget is the new total, what was already used included. --model replaces the run's models, and
    --goal its goal.

    \b
    Example:
      openmle resume run --budget 24h
    """
    started = time.monotonic()
    from openmle.api import searching
    from openmle.cli.live import watch
    from openmle_evo.output_folder import FINDINGS, kind_of

    with resumable(run), watch():
        searching.resume(run, started=started, **flags)
    if kind_of(run) == "tuning":
        from openmle_evo.experiments.harness_tuning.tune import read

        tune.conclude(read(run), run, as_json=False)
        return 0
    if kind_of(run) != "ablation":
        return _conclude(run)
    from openmle_evo.experiments.ablation.report import Report

    return ablate.conclude(Report.model_validate_json((run / FINDINGS).read_bytes()), run, as_json=False)


def _conclude(out: Path) -> int:
    from openmle.reports.text.run import account, summarise

    summary = summarise(out)
    answer(account(out, summary))
    return 0 if all(run["state"] == "finished" for run in summary.get("runs", [summary])) else 1
