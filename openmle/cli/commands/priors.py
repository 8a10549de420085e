"""`openmle priors`."""

from pathlib import Path

import click

from openmle_gym.system.logs import logger


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out", metavar="FILE", required=True, type=click.Path(path_type=Path), help="A new JSON file."
)
def priors(runs: tuple[Path, ...], out: Path) -> None:
    """Distil finished runs into starting recipes and notes for searches on other data.

    RUN is a run, a batch, an ablation or a tuning.

    \b
    Example:
      openmle priors runs/* --out priors.json
    """
    from openmle_evo.proposers.priors import distil
    from openmle_gym.errors import InputError
    from openmle_gym.system import atomic

    if out.exists():
        raise InputError(f"{out} exists and would be overwritten. Choose another --out.")
    distilled = distil(runs)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(out, f"{distilled.model_dump_json()}\n".encode())
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
    logger.info(f"Wrote the priors of {len(distilled.priors)} run(s) to {out}.")
