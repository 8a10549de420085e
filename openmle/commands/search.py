import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from openmle.commands.ablate import conduct
from openmle.commands.options import budget_options, cluster_options, search_options, sources
from openmle.terminal import answer, say

if TYPE_CHECKING:
    from openmle_evo.batch import Batch


@click.command()
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option("--out", type=Path, metavar="RUN", help="The run's folder. By default, a new one under runs/.")
@search_options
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

    batch = Batch.of(sources(tasks, flags), settings(flags, config))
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
    batch = batch.model_copy(update={"settings": settings})
    return conduct(batch, run, as_json=False) if batch.contrasts else _run(batch, run, started)


def _run(batch: "Batch", out: Path, started: float) -> int:
    from openmle.live import watch
    from openmle_evo.cluster import Cluster
    from openmle_evo.folders import holds_a_run

    try:
        with watch(), Cluster(batch.settings.ray_address) as cluster:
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
