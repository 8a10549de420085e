"""Start or resume a batch's runs on one pool of workers."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from openmle_evo import folders
from openmle_evo.batch import Batch, Order
from openmle_evo.clock import Clock
from openmle_evo.cluster import Cluster
from openmle_evo.journal import Journal
from openmle_evo.news import Agenda, announce
from openmle_evo.pool import Pool, PoolError
from openmle_evo.run import Run
from openmle_evo.settings import Settings
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.grade import mlebench_lines
from openmle_gym.load import load
from openmle_gym.sandbox.choose import prepare
from openmle_gym.sandbox.weights import for_task

Say = Callable[[str], None]

USUAL_SET_UP = 2.0
"""What preparing the sandbox takes beyond these seconds is a build or a download, and outside the budget."""


def launch(batch: Batch, out: Path, cluster: Cluster, started: float, say: Say) -> None:
    """Runs that are already in `out` are resumed. `started`, on `time.monotonic`, starts a lone run's clock.

    Every task is loaded before anything is written, so that a mistake in the last costs no hours.
    """
    orders = [order for order in batch.orders if not _over(out / order.folder, batch.settings_for(order))]
    if not orders:
        return
    weights: dict[str, None] = {}
    hidden = [out.absolute()]
    for source in dict.fromkeys(order.source for order in orders):
        dataset = load(source)
        for note in dataset.notes:
            say(note if batch.single else f"{dataset.task.name}: {note}")
        weights |= dict.fromkeys(for_task(dataset.task))
        hidden += dataset.hidden
        if dataset.answers and dataset.answers.leaderboard and source.task not in batch.ranked:
            batch = batch.model_copy(update={"ranked": (*batch.ranked, source.task)})
    began = time.monotonic()
    confinement = batch.settings.confinement(tuple(weights), tuple(hidden))
    trusted = all(batch.settings_for(order).trusted for order in orders)
    sandbox = prepare(confinement, trusted=trusted, say=say)
    started += max(0.0, time.monotonic() - began - USUAL_SET_UP)

    async def main() -> None:
        async with Pool(cluster, batch.settings, sandbox, say) as pool:
            if batch.single:
                await _drive(out, orders[0], batch.settings, dataset, pool, started, say, 1.0)
            else:
                await _drive_many(batch, orders, out, pool, say)

    asyncio.run(main())
    if not batch.arms:
        _list_for_grading(batch, out)


async def _drive_many(batch: Batch, orders: list[Order], out: Path, pool: Pool, say: Say) -> None:
    lanes = min(batch.settings.parallel, len(orders))
    waiting = iter(orders)

    async def lane() -> None:
        for order in waiting:

            def tell(line: str, name: str = order.folder) -> None:
                say(f"{name}: {line}")

            started, settings = time.monotonic(), batch.settings_for(order)
            try:
                dataset = await asyncio.to_thread(load, order.source)
                await _drive(out / order.folder, order, settings, dataset, pool, started, tell, 1 / lanes)
            except (PoolError, OSError):
                raise
            except Exception as error:  # One task's trouble must not cost the others their night.
                if batch.arms and isinstance(error, InputError):  # The rest would have no pair.
                    raise InputError(f"{order.folder}: {error}") from error
                tell(f"failed: {error}")

    announce(Agenda(runs=len(batch.orders), left=len(orders)))
    await pool.ready()
    with folders.lock(out):
        folders.replace(out / folders.BATCH, batch.model_dump_json(indent=2).encode())
        await asyncio.gather(*(lane() for _ in range(lanes)))


async def _drive(
    folder: Path,
    order: Order,
    settings: Settings,
    dataset: Dataset,
    pool: Pool,
    started: float,
    say: Say,
    share: float,
) -> None:
    new, had_folder = not (folder / folders.JOURNAL).exists(), folder.exists()
    with ExitStack() as stack:
        if new:
            Journal.create(folder, order.source, settings, dataset.task, dataset.fingerprint)
        journal = stack.enter_context(Journal.drive(folder))
        stack.callback(pool.release, dataset)
        journal.refuse_changed_data(dataset.fingerprint)
        clock = Clock(started - journal.get("elapsed"), settings.wall)
        try:
            await Run(journal, settings, dataset, pool, clock, say, share).drive()
        except (InputError, PoolError):
            if new and not journal.last_move():  # Nothing is lost, and the mended command can use the folder.
                stack.close()
                folders.discard(folder, whole=not had_folder)
            raise


def _list_for_grading(batch: Batch, out: Path) -> None:
    """For each seed, the file of competitions and their submissions that `mlebench grade` reads."""
    submissions: dict[int, dict[str, Path]] = defaultdict(dict)
    for order in batch.orders:
        if (path := out / order.folder / folders.SUBMISSION).exists():
            with Journal.read(path.parent) as journal:
                if competition := journal.get("competition"):
                    submissions[order.seed][competition] = path
    for seed, paths in submissions.items():
        name = "mlebench.jsonl" if batch.settings.seeds == 1 else f"mlebench.seed{seed}.jsonl"
        folders.replace(out / name, mlebench_lines(paths).encode())


def _over(folder: Path, settings: Settings) -> bool:
    """Whether the run has finished under these very budgets."""
    if not (folder / folders.JOURNAL).exists():
        return False
    with Journal.read(folder) as journal:
        if journal.settings.budgets != settings.budgets:
            if journal.state == "finished" and journal.get("elapsed") > (settings.wall or float("inf")) - 2:
                raise InputError(
                    f"{folder} has used up its time. Give a larger --budget: it is the run's total."
                )
            return False
        return journal.state == "finished" and not journal.get("cut_short")
