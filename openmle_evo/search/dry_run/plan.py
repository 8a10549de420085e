"""`--dry-run`: set a run up on its real data and workers, and give its plan. Nothing is sent, run or kept."""

import asyncio
import math
import tempfile
import time
from pathlib import Path

from openmle_evo import sizing
from openmle_evo.ensemble.final_fits import PROMOTION_SHARE
from openmle_evo.ensemble.submission import FINISH_SHARE
from openmle_evo.journal import Journal
from openmle_evo.llm.caps import Spend
from openmle_evo.llm.profile import for_model
from openmle_evo.prompts.render import render
from openmle_evo.prompts.tool import offering
from openmle_evo.proposers.move_tool import turns_for
from openmle_evo.records.context import Context
from openmle_evo.records.search_plan import SearchPlan, Workers
from openmle_evo.search.clock import Clock
from openmle_evo.search.driver import Driver
from openmle_evo.search.dry_run.estimates import QUICK_SHARE, Estimator
from openmle_evo.storage.batch import Batch, RunSpec
from openmle_evo.storage.reopening import stored_plan
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.gpu_use import prepare_sandbox
from openmle_evo.workers.pool import Pool
from openmle_gym.loading.load import load
from openmle_gym.sandbox import gpus
from openmle_gym.sandbox.weights import for_task
from openmle_gym.system.logs import logger


def plan_search(batch: Batch, spec: RunSpec, cluster: Cluster) -> SearchPlan:
    """Plan one of the batch's runs, with the driver that would run it."""
    source, settings = spec.source, batch.settings_for(spec)
    for model in settings.language_models:
        Spend(settings.max_tokens, settings.max_dollars).admit(model)
    dataset = load(source)
    for note in dataset.notes:
        logger.info(note)
    confinement = settings.confinement(for_task(dataset.task), dataset.hidden)
    sandbox = prepare_sandbox(confinement, [settings], [dataset.task], cluster, trusted=settings.trusted)
    at_once = min(batch.settings.parallel, len(batch.orders))

    async def main(folder: Path) -> SearchPlan:
        Journal.create(folder, source, settings, dataset.task, dataset.fingerprint)
        with Journal.drive(folder) as journal:
            async with Pool(cluster, settings, sandbox, dataset.nbytes * at_once) as pool:
                clock = Clock(time.monotonic(), settings.wall)
                driver = Driver(journal, settings, dataset, pool, clock, 1 / at_once)
                first = await driver.first_move()
                long = driver.kept_for_long_fits(first.brief.limits)
                workers = [group.describe() for group in pool.groups if group.size]
            claimed = (cluster.claimed or [])[: workers[0].count * workers[0].gpus]
            devices = [gpu.name for gpu in gpus.visible() if gpu.id in claimed] if claimed else []
            return _plan(batch, journal, first, long, sandbox.backend, workers, devices, at_once)

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(main(Path(folder)))


def _plan(
    batch: Batch,
    journal: Journal,
    first: Context,
    long: float,
    sandbox: str,
    workers: list[Workers],
    devices: list[str],
    at_once: int,
) -> SearchPlan:
    settings, split = journal.settings, stored_plan(journal)
    task, limits, folds, fold = first.brief.task, first.brief.limits, first.brief.folds, split.folds[-1]
    prompt, turns = [], 0
    for model in settings.models[:1]:
        profile = for_model(model, settings.templates)
        turns = turns_for(settings, model, profile)
        prompt = offering(render(first, profile.templates), first, profile.templates, turns)
    left = math.inf if first.seconds_left is None else max(first.seconds_left, 0)
    estimator = Estimator(settings, prompt, sizing.staging_seconds(task, len(fold.train)), turns)
    affordable = sizing.affordable_folds(limits.aim, limits.aim, len(fold.query) * task.predicted_cells)
    slow_folds = min(folds, affordable) if journal.folds_open else folds
    # Fits that take all their time are those of networks, which only the workers with a GPU run.
    slow_workers, all_workers = workers[0].count, sum(kind.count for kind in workers)
    sampled = sizing.is_sample(task, len(fold.train))
    return SearchPlan(
        task=task.name,
        runs=len(batch.orders),
        sandbox=sandbox,
        workers=tuple(workers),
        devices=tuple(devices),
        folds=folds,
        folds_open=journal.folds_open,
        rows={
            "labelled": task.rows,
            "training": len(fold.train),
            "held_out": len(fold.query),
            "sealed": len(split.sealed),
            "test": task.test_rows,
        },
        limits=limits,
        budget=settings.wall,
        kept_for_promotion=PROMOTION_SHARE * long,
        kept_for_long_fits=(1 - PROMOTION_SHARE) * long,
        kept_for_refits=FINISH_SHARE * (settings.wall or 0),
        slow=estimator.estimate(limits.aim, slow_folds, slow_workers / at_once, left - long),
        quick=estimator.estimate(
            QUICK_SHARE * limits.aim, folds, all_workers / at_once, left - long * sampled
        ),
        move_tokens=estimator.move_tokens,
        reply_seconds=estimator.reply_seconds,
        prompt=tuple(map(dict, prompt)),
    )
