import sys
from pathlib import Path

import click

from openmle.cli.options import json_option
from openmle.reports.terminal import answer, answer_json

RESULT = ("id", "status", "score", "fold_scores", "best", "seconds", "log")


@click.command()
@click.argument("run", type=Path)
@click.argument("advice")
def tell(run: Path, advice: str) -> None:
    """Give a run or a batch advice, which every later move of a model sees.

    \b
    Example:
      openmle tell run "The dates matter: try the day of the week."
    """
    from openmle.api import steering

    answer(steering.tell(run, advice).message)


@click.command()
@click.argument("run", type=Path)
@click.argument("program", type=Path, metavar="FILE.py")
@click.option(
    "--wait", is_flag=True, help="Print its result once it is judged. Exit with 1 if it has no score."
)
@json_option
def add(run: Path, program: Path, wait: bool, as_json: bool) -> int:
    """Have a run judge your program like any other, so that it can join the ensemble.

    \b
    Example:
      openmle add run mine.py --wait --json
    """
    from openmle.api import steering

    receipt = steering.add(run, program, wait=wait)
    node = receipt.node or {"status": "queued" if receipt.taken else "waiting"}
    if as_json:
        answer_json({name: node.get(name) for name in RESULT} | {"message": receipt.message})
    else:
        answer(f"{node.get('log', '').rstrip()}\n{receipt.message}".lstrip())
    return int(wait and node["status"] != "ok")


@click.command()
@click.argument("run", type=Path)
@click.option("--node", type=int, metavar="ID", help="Stop only this node. A resume does not run it again.")
@click.option("--wait", is_flag=True, help="Return only once the search, or the node, has ended.")
def stop(run: Path, node: int | None, wait: bool) -> None:
    """End a search early, with its ensemble and submission written within about a minute.

    \b
    Example:
      openmle stop run --wait
    """
    from openmle.api import steering

    answer(steering.stop(run, node=node, wait=wait).message)


@click.command()
@click.argument("run", type=Path)
@click.option("--node", type=int, metavar="ID", help="Print what this node's program printed on each fold.")
@click.option(
    "--follow", "-f", is_flag=True, help="Go on until the run ends; with --node, wait for that node."
)
def logs(run: Path, node: int | None, follow: bool) -> None:
    """Print a run's log, or a node's.

    \b
    Example:
      openmle logs run --follow
    """
    from openmle.api import steering

    for line in steering.logs(run, node=node, follow=follow):
        answer(line)
        sys.stdout.flush()
