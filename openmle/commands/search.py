import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openmle.commands.options import budget_options, cluster_options, execution_options, options
from openmle.commands.source import source, source_options
from openmle.terminal import answer, say

if TYPE_CHECKING:
    from openmle_evo.batch import Batch


@click.command()
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option("--out", type=Path, metavar="RUN", help="The run's folder. By default, a new one under runs/.")
@source_options
@budget_options
@options(
    ("--model", "NAME...", "Who writes the programs: a model's name, or recipes (the default). Repeatable."),
    ("--base-url", "URL", "The models' OpenAI-compatible server. The key is read from OPENMLE_API_KEY."),
    ("--input-price", "DOLLARS", "For a million prompt tokens."),
    ("--output-price", "DOLLARS", "For a million completion tokens."),
)
@execution_options
@cluster_options
@options(
    (
        "--strategy",
        "NAME",
        "evo (default), sample, greedy, self-refine, critic, reflexion or autoreason.",
    ),
    ("--in-flight", "N", "Moves under way at once. By default, as many as keep the sandboxes busy."),
    ("--seeds", "N", "Runs for each task, with seeds counting up from --seed."),
    ("--parallel", "N", "Of several runs, how many share the workers at once."),
    ("--priors-file", "FILE", "Priors made by `openmle priors`, in place of the built-in ones."),
)
@click.option("--crossover/--no-crossover", default=None, help="Combine pairs of programs.")
@click.option("--tuning/--no-tuning", default=None, help="Tune programs' hyperparameters, for no tokens.")
@click.option("--early-stop/--no-early-stop", default=None, help="Stop candidates that are clearly behind.")
@click.option("--priors/--no-priors", default=None, help="Start from what worked on other data.")
@click.option("--config", type=Path, metavar="FILE.toml", help="Settings, which the flags override.")
def search(tasks: tuple[str, ...], out: Path | None, config: Path | None, **flags: Any) -> int:
    """Search for the best program for a task.

    TASK is a built-in name, a folder, or a table with --target. The run's folder gets best.py and, if
    there are test rows, submission.csv.

    \b
    Examples:
      openmle search train.csv --target price --test test.csv --budget 5m --out run
      openmle search ./competition --model NAME --base-url http://localhost:8000/v1 --budget 12h
    """
    started = time.monotonic()
    from openmle.config import settings
    from openmle_evo.batch import Batch
    from openmle_evo.folders import refuse_to_overwrite

    described = source(tasks[0], flags)
    sources = [type(described).model_validate(described.model_dump() | {"task": task}) for task in tasks]
    batch = Batch.of(sources, settings(flags, config))
    out = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    refuse_to_overwrite(out)
    return _run(batch, out, started)


@click.command()
@click.argument("run", type=Path)
@budget_options
@cluster_options
def resume(run: Path, **flags: Any) -> int:
    """Carry on with an interrupted run or batch, or give a finished one more.

    A budget is the new total, what was already used included.

    \b
    Example:
      openmle resume run --budget 24h
    """
    started = time.monotonic()
    from openmle.config import validate
    from openmle_evo.batch import Batch

    batch = Batch.open(run)
    changed = {name: value for name, value in flags.items() if value is not None}
    settings = validate(batch.settings.model_dump() | changed)
    return _run(batch.model_copy(update={"settings": settings}), run, started)


def _run(batch: "Batch", out: Path, started: float) -> int:
    from openmle_evo.cluster import Cluster
    from openmle_evo.folders import holds_a_run

    try:
        with Cluster(batch.settings.ray_address) as cluster:
            from openmle_evo.launch import launch  # Ray starts while this loads.

            launch(batch, out, cluster, started, say)
    except KeyboardInterrupt:
        say(
            f"Stopped. To carry on: openmle resume {shlex.quote(str(out))}"
            if holds_a_run(out)
            else "Stopped."
        )
        return 1

    from openmle.account import account, summarise

    summary = summarise(out)
    answer(account(out, summary))
    return 0 if all(run["state"] == "finished" for run in summary.get("runs", [summary])) else 1
