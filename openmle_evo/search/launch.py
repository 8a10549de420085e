"""Start or resume a batch's runs on one pool of workers."""

import asyncio
import time
from collections import defaultdict
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

import pyarrow as pa

from openmle_evo import output_folder
from openmle_evo.events import BatchStarted, announce
from openmle_evo.journal import Journal
from openmle_evo.log_file import logging_to
from openmle_evo.records.steering import STOPPED
from openmle_evo.search.clock import Clock
from openmle_evo.search.driver import Driver
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.search import Settings
from openmle_evo.storage import inbox, relocation
from openmle_evo.storage.batch import Batch, RunSpec
from openmle_evo.storage.inputs import keeping_inputs
from openmle_evo.storage.reopening import reopen
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.gpu_use import prepare_sandbox
from openmle_evo.workers.mapped_tables import mapped
from openmle_evo.workers.pool import Pool, PoolError
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.grade import mlebench_lines
from openmle_gym.loading.load import load
from openmle_gym.sandbox.weights import for_task
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger, prefixed

USUAL_SETUP_SECONDS = 2.0
"""What preparing the sandbox takes beyond these seconds is a build or a download, and outside the budget."""
USUAL_LOAD_SECONDS = 5.0
"""What loading takes beyond these seconds is outside a default budget, of which it could leave little."""


def launch(
    batch: Batch,
    out: Path,
    cluster: Cluster,
    started: float,
    data: Path | None = None,
    hooks: Hooks | None = None,
) -> None:
    """Run a batch to its end, resuming the runs that are already in `out`.

    `started`, on `time.monotonic`, starts a lone run's clock. `data` is where the tasks' files are now. Every
    task is loaded before anything is written, so that a mistake in the last costs no hours.
    """
    specs = [
        spec
        for spec in batch.orders
        if not _is_finished(out / spec.folder, batch.settings_for(spec), batch.single)
    ]
    if not specs:
        return
    weights: dict[str, None] = {}
    hidden = [out.absolute()]
    firsts: dict[Source, RunSpec] = {}
    for spec in specs:
        firsts.setdefault(spec.source, spec)
    began, sizes, tasks = time.monotonic(), [], []
    for source, spec in firsts.items():
        found, dataset = _load(spec, out, data)
        sizes.append(dataset.nbytes)
        tasks.append(dataset.task)
        for note in dataset.notes:
            logger.info(note if batch.single else f"{dataset.task.name}: {note}")
        weights |= dict.fromkeys(for_task(dataset.task))
        hidden += dataset.hidden
        if dataset.answers and dataset.answers.leaderboard and source.task not in batch.ranked:
            batch = batch.model_copy(update={"ranked": (*batch.ranked, source.task)})
    started += _not_charged(batch.settings, began)
    if not batch.single:
        del dataset  # Each run loads its own.
    if batch.shares > 1 and (caps := _caps(batch.settings_for(specs[0]))):
        logger.info(f"The cap is shared equally: a run may use {caps}.")
    began = time.monotonic()
    confinement = batch.settings.confinement(tuple(weights), tuple(hidden))
    trusted = all(batch.settings_for(spec).trusted and _is_trusted(out / spec.folder) for spec in specs)
    runs = [batch.settings_for(spec) for spec in specs]
    sandbox = prepare_sandbox(confinement, runs, tasks, cluster, trusted=trusted)
    started += max(0.0, time.monotonic() - began - USUAL_SETUP_SECONDS)

    async def main() -> None:
        async with Pool(
            cluster, batch.settings, sandbox, max(sizes) * min(batch.settings.parallel, len(specs))
        ) as pool:
            if batch.single:
                await _drive(out, found, batch.settings, dataset, pool, started, 1.0, None, hooks)
            else:
                await _drive_many(batch, specs, out, data, pool, hooks)

    asyncio.run(main())
    if not batch.arms:
        _list_for_grading(batch, out)


def _load(spec: RunSpec, out: Path, data: Path | None) -> tuple[Source, Dataset]:
    """Load a run's data, and say where it is now."""
    folder = out / spec.folder
    if not output_folder.kind_of(folder):
        source = relocation.present(spec.source, folder, data) if output_folder.kind_of(out) else spec.source
        dataset = load(source)
    else:
        with Journal.read(folder) as journal:
            source, dataset = attrgetter("source", "dataset")(reopen(journal, data))
    dataset = mapped(dataset)
    pa.default_memory_pool().release_unused()
    return source, dataset


def _not_charged(settings: Settings, began: float) -> float:
    """Of the seconds since loading `began`, those that do not count against the budget."""
    return 0.0 if settings.budget else max(0.0, time.monotonic() - began - USUAL_LOAD_SECONDS)


def _caps(settings: Settings) -> str:
    caps = {"{:,} tokens": settings.max_tokens, "${:,.4g}": settings.max_dollars}
    return " and ".join(form.format(cap) for form, cap in caps.items() if cap)


async def _drive_many(
    batch: Batch, specs: list[RunSpec], out: Path, data: Path | None, pool: Pool, hooks: Hooks | None
) -> None:
    """Drive up to `parallel` runs at a time."""
    lanes = min(batch.settings.parallel, len(specs))
    waiting = iter(specs)
    failures: list[tuple[RunSpec, Exception]] = []

    async def lane() -> None:
        for spec in waiting:
            if inbox.has_stop(out):
                return
            started, settings = time.monotonic(), batch.settings_for(spec)
            try:
                with prefixed(spec.folder), logging_to(out / spec.folder):
                    source, dataset = await asyncio.to_thread(_load, spec, out, data)
                    started += _not_charged(settings, started)
                    await _drive(
                        out / spec.folder, source, settings, dataset, pool, started, 1 / lanes, out, hooks
                    )
            except (PoolError, OSError):
                raise
            except Exception as error:  # One task's trouble must not cost the others their night.
                if batch.arms and isinstance(error, InputError):  # The rest would have no pair.
                    raise InputError(f"{spec.folder}: {error}") from error
                logger.info(f"{spec.folder}: failed: {error}")
                failures.append((spec, error))

    announce(BatchStarted(runs=len(batch.orders), left=len(specs)))
    await pool.ready()
    with output_folder.lock(out):
        inbox.drop_stops(out)
        atomic.write(out / output_folder.BATCH, batch.model_dump_json(indent=2).encode())
        await asyncio.gather(*(lane() for _ in range(lanes)))
    for spec, error in failures:
        if output_folder.kind_of(out / spec.folder):
            with Journal.read(out / spec.folder) as journal:
                if journal.state == "finished":  # As it was before, so nothing else would show the failure.
                    raise error


async def _drive(
    folder: Path,
    source: Source,
    settings: Settings,
    dataset: Dataset,
    pool: Pool,
    started: float,
    share: float,
    batch: Path | None,
    hooks: Hooks | None,
) -> None:
    """Create or open one run's journal, and drive the run."""
    new, found = not output_folder.kind_of(folder), {*folder.iterdir()} if folder.is_dir() else None
    with ExitStack() as stack:
        if new:
            Journal.create(folder, source, settings, dataset.task, dataset.fingerprint)
        journal = stack.enter_context(Journal.drive(folder))
        stack.callback(pool.release, dataset)
        journal.set(source=source)
        clock = Clock(started - journal.elapsed, settings.wall)
        try:
            async with keeping_inputs(journal, dataset):
                await Driver(journal, settings, dataset, pool, clock, share, batch, hooks).drive()
        except (InputError, PoolError):
            if (
                new and not journal.last_move()
            ):  # Nothing is lost, and the corrected command can use the folder.
                stack.close()
                output_folder.discard(folder, found)
            raise


def _list_for_grading(batch: Batch, out: Path) -> None:
    """Write, for each seed, the file of competitions and submissions that `mlebench grade` reads."""
    submissions: dict[int, dict[str, Path]] = defaultdict(dict)
    for spec in batch.orders:
        if (path := out / spec.folder / output_folder.SUBMISSION).exists():
            with Journal.read(path.parent) as journal:
                if competition := journal.competition:
                    submissions[spec.seed][competition] = path
    for seed, paths in submissions.items():
        name = "mlebench.jsonl" if batch.settings.seeds == 1 else f"mlebench.seed{seed}.jsonl"
        atomic.write(out / name, mlebench_lines(paths).encode())


def _is_trusted(folder: Path) -> bool:
    """Whether the run, if it has begun, holds only our own programs."""
    if not output_folder.kind_of(folder):
        return True
    with Journal.read(folder) as journal:
        return journal.settings.trusted and not inbox.has_programs(journal)


def _is_finished(folder: Path, settings: Settings, alone: bool) -> bool:
    """Whether the run has finished under these very budgets, and the user has asked nothing more of it."""
    if not output_folder.kind_of(folder):
        return False
    with Journal.read(folder) as journal:
        if journal.state != "finished":
            return False
        before = journal.settings
        rebudgeted = before.budgets != settings.budgets
        # Dumps are compared, because a stored URL has its secrets masked.
        writers = {"models", "recipes", "goal"}
        redirected = alone and before.model_dump(include=writers) != settings.model_dump(include=writers)
        if not (
            rebudgeted or redirected or journal.reason.startswith(STOPPED) or inbox.has_programs(journal)
        ):
            return not journal.cut_short
        if journal.elapsed <= (settings.wall or float("inf")) - 2:
            return False
        if alone or rebudgeted:
            raise InputError(f"{folder} has used up its time. Give a larger --budget: it is the run's total.")
        return True
