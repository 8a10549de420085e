"""Describe a fetched pretrained model in a line or two, with the code that loads it, from its own files."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from openmle_gym.sandbox.weights import DEFAULTS
from openmle_gym.system.paths import cache

USUAL_SIDE = 224
LONGEST_HEADER = 16 << 20


def card(name: str) -> str:
    """Say how large the model is, how to load it, and what it takes and gives, as far as its files tell."""
    repository = cache("weights") / f"models--{name.replace('/', '--')}"
    facts = [default.purpose for default in DEFAULTS if default.name == name]
    usage = ""
    # A repository may hold anything, and a model without a card can still be loaded.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        if parameters := sum(map(_parameters, folder.glob("model*.safetensors"))):
            facts.append(f"{parameters / 1e6:,.{int(parameters < 1e7)}f}M parameters")
        config = _read(folder / "config.json")
        usage = _timm(config) if "pretrained_cfg" in config else _transformers(config, folder)
    return f"`{name}`" + (f" ({'; '.join(facts)})" if facts else "") + (f": {usage}" if usage else "")


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _parameters(path: Path) -> int:
    """Count them from a safetensors file's header."""
    with path.open("rb") as file:
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LONGEST_HEADER)))
    return sum(math.prod(tensor["shape"]) for key, tensor in header.items() if key != "__metadata__")


def _timm(config: dict[str, Any]) -> str:
    training = config["pretrained_cfg"]
    channels, height, width = training["input_size"]
    option, sizes = "", "" if training.get("fixed_input_size") else " or another size"
    if config["architecture"].startswith("vit_") and "_patch" in config["architecture"]:
        patch = config["architecture"].split("_patch")[1].split("_")[0]
        height = width = min(height, USUAL_SIDE)
        option, sizes = f", img_size={height}", f" (`img_size` may be any multiple of {patch})"
    return (
        f'`timm.create_model("hf-hub:" + NAME, pretrained=True, num_classes=0{option})` maps (N, {channels}, '
        f"{height}, {width}){sizes}, scaled to 0-1 and {_normalised(training['mean'], training['std'])}, "
        f"to {config['num_features']} features."
    )


def _transformers(config: dict[str, Any], folder: Path) -> str:
    if "model_type" not in config:
        return ""
    inputs = _read(folder / "preprocessor_config.json")
    if "sampling_rate" in inputs:
        seconds = f", padded or cut to {inputs['chunk_length']} s" if "chunk_length" in inputs else ""
        reader, takes = "AutoFeatureExtractor", f"mono sound at {inputs['sampling_rate']} Hz{seconds}"
    elif "image_mean" in inputs:
        reader, takes = "AutoImageProcessor", "PIL images, which it resizes and normalises"
    else:
        limits = (
            _read(folder / "tokenizer_config.json").get("model_max_length"),
            config.get("max_position_embeddings"),
        )
        longest = min(filter(None, limits), default=math.inf)
        reader, takes = "AutoTokenizer", f"up to {longest} tokens" if longest < 1e8 else "text"
    encoder = ".get_encoder()" if config.get("is_encoder_decoder") else ""
    width = next(filter(None, map(config.get, ("hidden_size", "dim", "d_model", "n_embd"))), None)
    return (
        f"`{reader}.from_pretrained(NAME)` takes {takes}, for `AutoModel.from_pretrained(NAME){encoder}`"
        + (f", whose `last_hidden_state` is {width} wide." if width else ".")
    )


def _normalised(mean: list[float], std: list[float]) -> str:
    return f"normalised by mean {tuple(round(x, 3) for x in mean)} and std {tuple(round(x, 3) for x in std)}"
