from pathlib import Path

import click

from openmle.reports.terminal import answer


@click.command()
@click.argument("run", type=Path)
@click.option(
    "--node", "nodes", type=int, metavar="ID", multiple=True, help="Open at this node, with all its details."
)
def report(run: Path, nodes: tuple[int, ...]) -> None:
    """Write RUN/report.html: a run's progress and programs, as one page that works offline.

    It works while the run is under way. A batch gets a page for each run, and an index. An ablation and
    a tuning have pages of their own.

    \b
    Example:
      openmle report run
    """
    from openmle.reports.html.report import write

    answer(str(write(run, nodes)))
