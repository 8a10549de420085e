from pathlib import Path

import click

from openmle.commands.options import json_option
from openmle.terminal import answer, answer_json


@click.command()
@click.argument("run", type=Path)
@click.option("--node", type=int, metavar="ID", help="Print one node's plan, code and log.")
@json_option
def show(run: Path, node: int | None, as_json: bool) -> None:
    """Say how a run or batch stands, while it runs or after.

    \b
    Example:
      openmle show run --json
    """
    from openmle.account import account, summarise
    from openmle_evo.summary import of_node

    summary = summarise(run) if node is None else of_node(run, node)
    if as_json:
        answer_json(summary)
    elif node is None:
        answer(account(run, summary))
    else:
        heading = "Node {id}: {operator} by {proposer}, parents {parents}, {status}, score {score}"
        answer((heading + "\n\n{plan}\n\n{code}\n{log}").format_map(summary))
