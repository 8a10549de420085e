import shlex
from pathlib import Path

import click

from openmle.cli.options import data_option
from openmle.reports.terminal import answer


@click.command()
@click.argument("run", type=Path)
@click.argument("folder", metavar="DIR", type=Path)
@data_option
def export(run: Path, folder: Path, data: Path | None) -> None:
    """Write a run's ensemble as a folder that runs with no OpenMLE installed.

    \b
    Example:
      openmle export run model
    """
    from openmle.api.run import Run

    quoted = shlex.quote(str(Run(run).export(folder, data=data)))
    answer(
        f"Wrote {folder}, which holds a copy of the training data. To use it:\n"
        f"  pip install -r {quoted}/requirements.txt\n"
        f"  python {quoted}/predict.py NEW.csv --out predictions.csv"
    )
