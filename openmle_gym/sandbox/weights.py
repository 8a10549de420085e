"""Pretrained models: fetched by the host, and loaded by name inside a sandbox from a read-only cache."""

import hashlib
from collections.abc import Collection, Sequence
from fnmatch import fnmatch

from openmle_gym.errors import InputError
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.scratch import publish
from openmle_gym.system.environ import library_environment
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import cache
from openmle_gym.task import Task

# For each column type, the models that a task gets when it names none, and the library that loads them.
DEFAULTS = {
    "image": ("timm", ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")),
    "text": (
        "transformers",
        ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"),
    ),
}
# A repository often holds the same weights for several frameworks.
OTHER_FORMATS = (
    "*.h5",
    "*.msgpack",
    "*.ot",
    "*.onnx",
    "*.tflite",
    "*.gguf",
    "onnx/*",
    "openvino/*",
    "coreml/*",
)
PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt")


def for_task(task: Task) -> tuple[str, ...]:
    """The models that the task names, or else the defaults for its columns."""
    types = {column.type for column in task.columns}
    return task.weights or tuple(name for kind in DEFAULTS if kind in types for name in DEFAULTS[kind][1])


def provide(names: Sequence[str], libraries: Collection[str]) -> tuple[str, ...]:
    """Fetch the models and return their names. A default that cannot be used or had is left out."""
    loaders = {name: library for library, models in DEFAULTS.values() for name in models}
    provided = []
    for name in dict.fromkeys(names):
        if name in loaders and not (loaders[name] in libraries and "torch" in libraries):
            continue
        try:
            fetch(name)
            provided.append(name)
        except InputError as error:
            if name not in loaders:
                raise
            logger.info(f"{error} Going on without it.")
    return tuple(provided)


def fetch(name: str) -> None:
    """Download a model unless it is cached, so that later runs need no network and get the same weights."""
    done = cache("weights") / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.done"
    if done.exists():
        return
    from huggingface_hub import list_repo_files, snapshot_download

    logger.info(f"Fetching the pretrained model {name}")
    try:
        with library_environment():
            snapshot_download(name, cache_dir=done.parent, ignore_patterns=_spare(list_repo_files(name)))
    except Exception as error:  # The client's errors and its transports' share no other base.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot fetch the pretrained model {name!r} from Hugging Face: {cause}.") from error
    publish(done.parent)
    done.touch()


def _spare(files: Sequence[str]) -> list[str]:
    """Return patterns for the files to skip, which hold the same weights in other formats."""

    def has(*patterns: str) -> bool:
        return any(fnmatch(file, pattern) for file in files for pattern in patterns if "/" not in file)

    if has("*.safetensors"):
        return [*OTHER_FORMATS, *PICKLES]
    return list(OTHER_FORMATS) if has(*PICKLES) else []


def mounts(layout: Layout) -> dict[str, str]:
    """Map the weights' folder inside the sandbox to the cache, if there are any models."""
    return {layout.weights: str(cache("weights"))} if layout.models else {}
