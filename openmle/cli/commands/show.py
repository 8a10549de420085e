from pathlib import Path

import click

from openmle.cli.options import json_option
from openmle.reports.terminal import answer, answer_json


@click.command()
@click.argument("run", type=Path)
@click.option(
    "--node", type=int, metavar="ID", help="Print one node's tool calls, code, and each fold's score and log."
)
@json_option
def show(run: Path, node: int | None, as_json: bool) -> None:
    """Summarise a run, a batch, an ablation or a tuning, while it runs or after.

    \b
    Example:
      openmle show run --json
    """
    from openmle.api.run import Run, describe

    if as_json:
        answer_json(Run(run).summary() if node is None else Run(run).node(node))
    elif node is None:
        answer(describe(run))
    else:
        from openmle.reports.text import node as text

        answer(text.describe(Run(run).node(node)))
