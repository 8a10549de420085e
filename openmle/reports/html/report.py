"""Write the page that suits a folder: a run's, a batch's, an ablation's or a tuning's."""

from collections.abc import Collection
from pathlib import Path

from openmle.reports.html import run
from openmle.reports.html.base import render
from openmle.reports.text import run as account
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage import summary
from openmle_evo.storage.batch import one_run
from openmle_gym.errors import InputError
from openmle_gym.system import atomic


def write(folder: Path, nodes: Collection[int] = ()) -> Path:
    """Returns the page's path. See `run.page` for `nodes`."""
    if nodes or (kind := output_folder.kind_of(folder)) in ("run", None):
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
    atomic.write(folder / output_folder.REPORT, page.encode())
    return folder / output_folder.REPORT


def _batch(folder: Path) -> str:
    found = summary.of_batch(folder)
    begun = [one["folder"] for one in found["runs"] if output_folder.kind_of(folder / one["folder"])]
    for name in begun:
        write(folder / name)
    rows, medals = account.batch_rows(found), account.medal_rate(found)
    return render("batch.html", folder.resolve().name, rows=rows, begun=begun, medals=medals)


def _tuning(folder: Path) -> str:
    from openmle.reports.html import tuning
    from openmle.reports.text import tuning as verdicts
    from openmle_evo.experiments.harness_tuning.tune import read

    if not (ledger := read(folder)).repeats:
        raise InputError(
            f"{verdicts.UNMEASURED} Until then, name a folder under {folder / output_folder.RUNS}."
        )
    return tuning.page(ledger)


def _ablation(folder: Path) -> str:
    """Until it has findings, an index of its runs."""
    from openmle.reports.html import ablation
    from openmle_evo.experiments.ablation.report import Report

    if not (folder / output_folder.FINDINGS).is_file():
        return _batch(folder)
    return ablation.page(Report.model_validate_json((folder / output_folder.FINDINGS).read_bytes()))
