"""`--dry-run`: render a run's first prompt from its real data and workers. Nothing is sent, run or kept."""

import asyncio
import tempfile
import time
from pathlib import Path

from openmle_evo.journal import Journal
from openmle_evo.llm.profile import for_model
from openmle_evo.prompts.render import Message, render
from openmle_evo.search.clock import Clock
from openmle_evo.search.driver import Driver
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.pool import Pool
from openmle_gym.loading.load import load
from openmle_gym.sandbox.choose import prepare
from openmle_gym.sandbox.weights import for_task
from openmle_gym.source import Source
from openmle_gym.system.logs import logger


def first_messages(source: Source, settings: Settings, cluster: Cluster) -> list[Message]:
    """Render the first prompt for the first model or, if none is named, with the full templates."""
    if not settings.models:
        logger.info("No --model is named, so this search would send nothing. A model would get this:")
        settings = settings.model_copy(update={"models": (ModelSettings(name="any"),)})
    dataset = load(source)
    for note in dataset.notes:
        logger.info(note)
    templates = for_model(settings.models[0], settings.templates).templates
    sandbox = prepare(settings.confinement(for_task(dataset.task), dataset.hidden), trusted=False)

    async def main(folder: Path) -> list[Message]:
        Journal.create(folder, source, settings, dataset.task, dataset.fingerprint)
        with Journal.drive(folder) as journal:
            async with Pool(cluster, settings, sandbox, dataset.nbytes) as pool:
                run = Driver(journal, settings, dataset, pool, Clock(time.monotonic(), settings.wall))
                return render(await run.first_move(), templates)

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(main(Path(folder)))
