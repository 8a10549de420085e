import shlex
from pathlib import Path
from typing import Any

import click

from openmle.cli.options import best_only_option, data_option
from openmle.reports.terminal import answer


@click.command()
@click.argument("run", type=Path)
@click.argument("folder", metavar="DIR", type=Path)
@best_only_option
@click.option("--with-data", is_flag=True, help="Include the training data, even if no member needs it.")
@data_option
def export(run: Path, folder: Path, **flags: Any) -> None:
    """Write a run's ensemble as a folder that runs with no OpenMLE installed.

    \b
    Example:
      openmle export run model
    """
    from openmle.api.run import Run

    quoted = shlex.quote(str(Run(run).export(folder, **flags)))
    holding = ", which holds a copy of the training data" * (folder / "input" / "train.csv").exists()
    answer(
        f"Wrote {folder}{holding}. To use it:\n"
        f"  pip install -r {quoted}/requirements.txt\n"
        f"  python {quoted}/predict.py NEW.csv --out predictions.csv"
    )
