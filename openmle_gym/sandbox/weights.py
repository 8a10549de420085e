"""Pretrained models: fetched by the host, and loaded by name inside a sandbox from a read-only cache."""

import hashlib
from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from typing import NamedTuple

from openmle_gym.errors import InputError
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.scratch import publish
from openmle_gym.system.environ import library_environment
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import cache
from openmle_gym.task import ColumnType, Task


class Default(NamedTuple):
    """A model that a task gets if it has a column of this type and names no models."""

    type: ColumnType
    name: str
    purpose: str
    needs_gpu: bool = False

    @property
    def library(self) -> str:
        return "timm" if self.name.startswith("timm/") else "transformers"


# The quickest of each type is first, since the recipes draft it first.
DEFAULTS = (
    Default("image", "timm/resnet18.a1_in1k", "the quickest to fine-tune"),
    Default("image", "timm/vit_small_patch14_dinov2.lvd142m", "strong features when frozen"),
    Default("image", "timm/resnet50.a1_in1k", "a larger ResNet"),
    Default("image", "timm/convnext_tiny.fb_in22k", "strong when fine-tuned, at any size", True),
    Default(
        "image",
        "timm/vit_base_patch14_reg4_dinov2.lvd142m",
        "the strongest here; use a low learning rate",
        True,
    ),
    Default("text", "sentence-transformers/all-MiniLM-L6-v2", "quick English embeddings: average the tokens"),
    Default("text", "distilbert/distilbert-base-uncased", "English, to fine-tune"),
    Default("text", "FacebookAI/roberta-base", "stronger on English, frozen or fine-tuned; it reads case"),
    Default(
        "text",
        "sentence-transformers/all-mpnet-base-v2",
        "stronger English embeddings: average the tokens",
        True,
    ),
    Default(
        "text", "answerdotai/ModernBERT-base", "the strongest here to fine-tune on English and code", True
    ),
    Default("text", "FacebookAI/xlm-roberta-base", "100 languages, to fine-tune", True),
    Default("audio", "openai/whisper-base", "speech, and a fair start on other sounds"),
    Default("audio", "MIT/ast-finetuned-audioset-10-10-0.4593", "sounds of all kinds", True),
)
STANDS_FOR = {f"defaults:{default.type}": default.type for default in DEFAULTS}
"""Names that stand for a type's defaults until the sandbox's libraries and GPUs are known."""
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
    """The models that the task names, or else what stands for its columns' defaults in `provide`."""
    types = {column.type for column in task.columns}
    return task.weights or tuple(name for name, type in STANDS_FOR.items() if type in types)


def call_for_torch(names: Sequence[str]) -> bool:
    """Whether these are worth installing torch for. Text and sound have good models that need none."""
    return any(STANDS_FOR.get(name) not in ("text", "audio") for name in names)


def provide(names: Sequence[str], libraries: Collection[str], gpu: bool = False) -> tuple[str, ...]:
    """Fetch the models and return their names. A default that cannot be used or had is left out."""
    provided = [name for name in dict.fromkeys(names) if name not in STANDS_FOR]
    for name in provided:
        fetch(name)
    types = {STANDS_FOR.get(name) for name in names}
    for default in DEFAULTS:
        usable = "torch" in libraries and default.library in libraries and (gpu or not default.needs_gpu)
        if default.type in types and usable and default.name not in provided:
            try:
                fetch(default.name)
                provided.append(default.name)
            except InputError as error:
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
