"""Run or resume an ablation's cells as an ordinary batch, and report."""

import math
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Budgets, Compute
from openmle_evo.storage import relocation
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.report import Report


MAY_CHANGE = {*Budgets.model_fields, *Compute.model_fields}


def run(batch: Batch, out: Path, data: Path | None = None) -> None:
    """Run the cells, keeping or resuming those in `out`.

    A later call may add tasks, seeds, arms or budget.
    """
    _check_folder(batch, out)
    with Cluster(batch.settings.ray_address) as cluster:
        from openmle_evo.search.launch import launch  # Ray starts while this loads.

        launch(batch, out, cluster, time.monotonic(), data)


def ablate(batch: Batch, out: Path, data: Path | None = None) -> "Report":
    """Run the cells, and as many more drafts as a comparison with sampling takes."""
    if output_folder.kind_of(out) in ("batch", "ablation"):
        stored = Batch.open(out)
        # Arms are paired on the same data, so later cells read it as the first did.
        version = {"reading_version": stored.orders[0].source.reading_version}
        orders = (o.model_copy(update={"source": o.source.model_copy(update=version)}) for o in batch.orders)
        batch = batch.model_copy(update={"orders": tuple(orders)})
        for folder in {o.folder for o in stored.orders} - {spec.folder for spec in batch.orders}:
            if output_folder.kind_of(out / folder):
                raise InputError(f"{out} holds other runs, such as {folder}. Choose another --out.")
    run(batch, out, data)
    from openmle_evo.experiments.ablation import cells, pairs, report, sampling

    found, missing = cells.read(batch, out, data)
    complete = pairs.complete(found, batch.arms)
    if not complete:
        folder, reason = next(iter(missing.items()))
        raise InfrastructureError(f"No task and seed has a result in every arm. {folder}: {reason}.")
    longer = {}
    if (needed := sampling.shortfalls(batch, complete)) and not batch.settings.timed:
        logger.info(
            "Drawing more drafts, so that sampling costs as much as the methods that it is compared with."
        )
        more = _extended(batch, needed, out, out / sampling.FOLDER)
        run(more, out / sampling.FOLDER, data)
        extended, unfinished = cells.read(more, out / sampling.FOLDER, data)
        longer = {cell.folder: cell for cell in extended}
        missing |= {f"{sampling.FOLDER}/{folder}": reason for folder, reason in unfinished.items()}
    return report.report(batch, complete, longer, missing)


def _extended(batch: Batch, nodes: dict[str, int], out: Path, copies: Path) -> Batch:
    """Make a batch that takes copies of some cells further. The originals stay, to compare at equal nodes."""
    evals = {}
    for folder, needed in nodes.items():
        if not (copies / folder).exists():
            with atomic.replacing(copies / folder) as draft:
                shutil.copytree(out / folder, draft)
        with Journal.read(copies / folder) as journal:
            evals[folder] = max(needed, journal.settings.evals or 0)
    orders = [o.model_copy(update={"evals": evals[o.folder]}) for o in batch.orders if o.folder in nodes]
    return batch.model_copy(update={"orders": tuple(orders), "contrasts": {}})


def _check_folder(batch: Batch, out: Path) -> None:
    """Refuse a folder whose runs belong to some other experiment."""
    if output_folder.kind_of(out) not in ("batch", "ablation"):
        output_folder.refuse_to_overwrite(out)
    for spec in batch.orders:
        if not output_folder.kind_of(out / spec.folder):
            continue
        with Journal.read(out / spec.folder) as journal:
            source, before = journal.source, journal.settings.model_dump()
        now = batch.settings_for(spec).model_dump()
        changed = ["task"] * (not relocation.is_same_task(source, spec.source)) + [
            n for n in now if now[n] != before[n] and n not in MAY_CHANGE
        ]
        if changed:
            raise InputError(f"{out / spec.folder} was run with another {changed[0]}. Choose another --out.")
        for name in Budgets.model_fields:
            if (now[name] or math.inf) < (before[name] or 0) * (1 - 1e-9):
                shared = " The runs share this one, so more runs need more." * name.startswith("max_")
                raise InputError(
                    f"{out / spec.folder} was given more {name} before; a budget can only grow.{shared}"
                )
