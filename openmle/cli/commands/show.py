from pathlib import Path

import click

from openmle.cli.options import json_option
from openmle.reports.terminal import answer, answer_json


@click.command()
@click.argument("run", type=Path)
@click.option("--node", type=int, metavar="ID", help="Print one node's tool calls, plan, code and log.")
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
        found = Run(run).node(node)
        parents = f" from node {' and '.join(map(str, found['parents']))}" * bool(found["parents"])
        score = "" if found["score"] is None else f", score {found['score']:.5g}"
        heading = (
            f"Node {node}: {found['operator']} by {found['proposer']}{parents}, {found['status']}{score}"
        )
        for number, turn in enumerate(found["turns"], 1):
            heading += f"\n\nTool call {number}, {turn['seconds']:.1f} s:\n{turn['code'].rstrip()}"
            heading += f"\n\nIts output:\n{turn['output'].rstrip()}"
        answer(heading + "\n\n{plan}\n\n{code}\n{log}".format_map(found))
