from functools import partial
from pathlib import Path
from typing import Any

import click

from openmle.cli.options import best_only_option, data_option, machine_options
from openmle.cli.task_options import OPTIONS
from openmle.reports.terminal import answer


@click.command()
@click.argument("run", type=Path)
@click.argument("new", metavar="NEW.csv", type=Path)
@click.option("--out", type=Path, required=True, metavar="FILE", help="Where the predictions go, as CSV.")
@click.option("--decimal", **OPTIONS["decimal"])
@click.option("--dates", **OPTIONS["dates"])
@click.option("--sheet", **OPTIONS["sheet"])
@best_only_option
@data_option
@machine_options
def predict(run: Path, new: Path, out: Path, data: Path | None, best_only: bool, **flags: Any) -> None:
    """Predict new rows with a run's ensemble.

    NEW.csv is any table with the run's feature columns. Programs run here, confined as in the search.
    Members that have no fitted model are refitted on all labelled rows.

    \b
    Example:
      openmle predict run new.csv --out predictions.csv
    """
    from openmle.inference.run_sandbox import RunSandbox
    from openmle_evo.storage.batch import one_run

    with RunSandbox(folder := one_run(run.absolute()), flags) as box:
        from openmle.inference.predictor import Predictor
        from openmle_gym.inference.output import save

        predictor = Predictor.of(folder, data, best_only=best_only)
        predictor.check_out(out, new)
        answer(f"Wrote {predictor.predict(new, box, partial(save, out=out)):,} predictions to {out}")
