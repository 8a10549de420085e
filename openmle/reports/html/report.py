"""Write the page that suits a folder: a run's, a batch's, an ablation's or a tuning's."""

from collections.abc import Collection
from pathlib import Path

from plotly.offline import get_plotlyjs

from openmle.reports.html import run
from openmle.reports.html.base import render
from openmle.reports.text.run import batch_rows, medal_rate
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage import summary
from openmle_evo.storage.batch import one_run
from openmle_gym.errors import InputError
from openmle_gym.system import atomic

LIBRARY = "plotly.min.js"
"""An ablation's runs are many, so their pages share this file."""


def write(folder: Path, nodes: Collection[int] = ()) -> Path:
    """Write the folder's report.html, and return its path. See `run.page` for `nodes`."""
    kind = output_folder.kind_of(folder)
    if nodes or kind is None or kind == "run":
        with Journal.read(one_run(folder)) as journal:
            page = run.page(journal, nodes)
    else:
        page = {"tuning": _tuning, "ablation": _ablation, "batch": _batch}[kind](folder)
    atomic.write(folder / output_folder.REPORT, page.encode())
    return folder / output_folder.REPORT


def _batch(folder: Path) -> str:
    found = summary.of_batch(folder)
    begun = [one["folder"] for one in found["runs"] if output_folder.kind_of(folder / one["folder"])]
    for name in begun:
        write(folder / name)
    rows, medals = batch_rows(found), medal_rate(found)
    return render("batch.html", folder.resolve().name, rows=rows, begun=begun, medals=medals)


def _tuning(folder: Path) -> str:
    from openmle.reports.html import tuning
    from openmle.reports.text.tuning import UNMEASURED
    from openmle_evo.experiments.harness_tuning.tune import read

    if not (record := read(folder)).repeats:
        raise InputError(f"{UNMEASURED} Until then, name a folder under {folder / output_folder.RUNS}.")
    return tuning.page(record)


def _ablation(folder: Path) -> str:
    """Render an ablation's findings or, until it has any, an index of its runs."""
    from openmle.reports.html import ablation
    from openmle_evo.experiments.ablation.report import Report

    if not (folder / output_folder.FINDINGS).is_file():
        return _batch(folder)
    report = Report.model_validate_json((folder / output_folder.FINDINGS).read_bytes())
    atomic.write(folder / LIBRARY, get_plotlyjs().encode())
    for cell in (cell for cell in report.cells if output_folder.kind_of(folder / cell.folder)):
        with Journal.read(folder / cell.folder) as journal:
            page = run.page(journal, library="../" * len(Path(cell.folder).parts) + LIBRARY)
        atomic.write(journal.folder / output_folder.REPORT, page.encode())
    return ablation.page(report)
