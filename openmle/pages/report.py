"""Write the page that suits a folder: a run's, a batch's, an ablation's or a tuning's."""

from collections.abc import Collection
from pathlib import Path

from openmle import account
from openmle.pages import run
from openmle.pages.base import render
from openmle_evo import folders, summary
from openmle_evo.batch import one_run
from openmle_evo.journal import Journal
from openmle_gym import atomic
from openmle_gym.errors import InputError


def write(folder: Path, nodes: Collection[int] = ()) -> Path:
    """Returns the page's path. See `run.page` for `nodes`."""
    if nodes or (kind := folders.kind_of(folder)) in ("run", None):
        with Journal.read(one_run(folder)) as journal:
            page = run.page(journal, nodes)
    else:
        page = (
            _tuning(folder)
            if kind == "tuning"
            else _ablation(folder)
            if kind == "ablation"
            else _batch(folder)
        )
    atomic.write(folder / folders.REPORT, page.encode())
    return folder / folders.REPORT


def _batch(folder: Path) -> str:
    found = summary.of_batch(folder)
    begun = [one["folder"] for one in found["runs"] if folders.kind_of(folder / one["folder"])]
    for name in begun:
        write(folder / name)
    rows, medals = account.batch_rows(found), account.medal_rate(found)
    return render("batch.html", folder.resolve().name, rows=rows, begun=begun, medals=medals)


def _tuning(folder: Path) -> str:
    from openmle import verdicts
    from openmle.pages import tuning
    from openmle_evo.tuning.tune import read

    if not (ledger := read(folder)).repeats:
        raise InputError(f"{verdicts.UNMEASURED} Until then, name a folder under {folder / folders.RUNS}.")
    return tuning.page(ledger)


def _ablation(folder: Path) -> str:
    """Until it has findings, an index of its runs."""
    from openmle.pages import ablation
    from openmle_evo.experiments.report import Report

    if not (folder / folders.FINDINGS).is_file():
        return _batch(folder)
    return ablation.page(Report.model_validate_json((folder / folders.FINDINGS).read_bytes()))
