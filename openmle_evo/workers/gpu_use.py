"""Decide whether a search asks for GPUs, and which of its jobs get them."""

import ast
import asyncio
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache

from openmle_evo.settings.search import Compute, Settings
from openmle_evo.workers.cluster import Cluster
from openmle_gym.sandbox import gpus
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.choose import prepare
from openmle_gym.staged.source import parse
from openmle_gym.system.logs import logger
from openmle_gym.task import Task

LIBRARIES = re.compile(
    r"(py)?torch\w*|(sentence_)?transformers|timm|diffusers|accelerate|lightning|fastai|skorch|ultralytics"
    r"|open_clip|whisper|tabpfn|tabicl|jax|flax|tensorflow\w*|keras\w*|cupy|cudf|cuml"
)
DEVICES = re.compile(r"(?<![a-z])(cuda|gpus?)(?![a-z])", re.IGNORECASE)
MEDIA = {"image", "audio"}
ANYWAY = "To use them anyway, pass --gpus-per-run 1."
ALL_BUSY = f"Not using GPUs: all are busy with other work. {ANYWAY}"


@lru_cache(maxsize=256)
def uses_gpu(program: str, feature: str | None = None) -> bool:
    """Whether a program's `prepare_FEATURE`, or else the rest of it, can use a GPU.

    It can if it imports a library that does, or names the device other than in a comment or a sentence.
    """
    if staged := parse(program):
        program = staged.fit if feature is None else staged.prepare[feature]
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(program)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for node in nodes:
        match node:
            case ast.alias(name=text) | ast.ImportFrom(module=str(text)) | ast.Constant(value=str(text)):
                if " " not in text and (LIBRARIES.fullmatch(text.partition(".")[0]) or DEVICES.search(text)):
                    return True
            case ast.Attribute(attr=text) | ast.keyword(arg=str(text)) if DEVICES.search(text):
                return True
    return False


def has_media(tasks: Sequence[Task]) -> bool:
    """Whether any of the tasks has images or sound, which justify building the large Docker image."""
    return any(task.array or column.type in MEDIA for task in tasks for column in task.columns)


def why_not(runs: Sequence[Settings], tasks: Sequence[Task]) -> str:
    """Say why these runs should leave the GPUs alone, if they should."""
    if not runs[0].ray_address and any(model.weights for run in runs for model in run.models):
        return "the local language model needs them"
    if has_media(tasks) or any(column.type == "text" for task in tasks for column in task.columns):
        return ""
    if any(run.language_models or run.proposers for run in runs):
        return ""
    if any(any_stage_uses_gpu(script.code) for run in runs for script in run.start_from):
        return ""
    return "the programs for this table need none"


def any_stage_uses_gpu(program: str) -> bool:
    features = staged.prepare if (staged := parse(program)) else ()
    return any(uses_gpu(program, feature) for feature in (None, *features))


def prepare_here(
    confinement: SandboxSettings,
    compute: Compute,
    task: Task,
    programs: Iterable[str],
    stack: ExitStack,
    *,
    trusted: bool,
) -> tuple[SandboxSettings, list[str]]:
    """As `prepare`, for one sandbox outside a pool. Also give its GPUs, claimed until `stack` closes."""
    count = compute.gpus_per_run
    if count is not None:
        ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
        return prepare(confinement, trusted=trusted), ids[:count]
    if any(map(any_stage_uses_gpu, programs)) and gpus.visible():
        confinement = confinement.model_copy(update={"gpus_per_run": None})
    sandbox = prepare(confinement, trusted=trusted, may_build_cuda=has_media([task]))
    ids = gpus.claim(stack, 1) if sandbox.gpus_per_run else []
    if sandbox.gpus_per_run and not ids:
        logger.info(ALL_BUSY)
    return sandbox, ids


def prepare_sandbox(
    confinement: SandboxSettings,
    runs: Sequence[Settings],
    tasks: Sequence[Task],
    cluster: Cluster,
    *,
    trusted: bool,
) -> SandboxSettings:
    """As `prepare`, but unless the settings give a number of GPUs, ask for one where that may help.

    Whether any is free does not count here, so that a resume gets the same libraries.
    """
    if not cluster.private:  # Its first machine may bring GPUs.
        asyncio.run(cluster.wait_for_machine(runs[0], runs[0].wall))
    if runs[0].gpus_per_run is None and cluster.has_gpus():
        if why := why_not(runs, tasks):
            logger.info(f"Not using GPUs: {why}. {ANYWAY}")
        else:
            confinement = confinement.model_copy(update={"gpus_per_run": None})
    return prepare(confinement, trusted=trusted, may_build_cuda=has_media(tasks))
