from pathlib import Path
from typing import Any

import click

from openmle.cli.options import data_option, machine_options
from openmle.cli.task_options import OPTIONS
from openmle.reports.terminal import answer


@click.command()
@click.argument("run", type=Path)
@click.argument("new", metavar="NEW.csv", type=Path)
@click.option("--out", type=Path, required=True, metavar="FILE", help="Where the predictions go, as CSV.")
@click.option("--decimal", **OPTIONS["decimal"])
@click.option("--dates", **OPTIONS["dates"])
@click.option("--sheet", **OPTIONS["sheet"])
@data_option
@machine_options
def predict(run: Path, new: Path, out: Path, **flags: Any) -> None:
    """Predict new rows with a run's ensemble, refitted on all labelled rows.

    NEW.csv is any table with the run's feature columns. Programs run here, confined as in the search.

    \b
    Example:
      openmle predict run new.csv --out predictions.csv
    """
    from openmle.api.run import Run

    answer(f"Wrote {len(Run(run).predict(new, out, **flags)):,} predictions to {out}")
