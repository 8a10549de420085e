"""A training's output folder: what it was told, its checkpoints, and at last the model."""

import json
from collections.abc import Mapping
from pathlib import Path

from openmle_evo import folders
from openmle_evo.model.profile import FILE
from openmle_gym.errors import InputError

ORDER = "training.json"
CHECKPOINTS = "checkpoints"


def claim(out: Path, order: Mapping[str, object], write: bool = True) -> None:
    """Make `out` the folder of this order, unless it holds anything else. The same order may carry on."""
    text, path = json.dumps(order, indent=2, sort_keys=True), out / ORDER
    if path.exists():
        before, now = json.loads(path.read_text()), json.loads(text)
        if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
            raise InputError(f"{out} holds a training with other {', '.join(changed)}. Choose another --out.")
    elif not write:
        return
    elif out.is_file() or any(out.glob("[!.]*")):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    else:
        out.mkdir(parents=True, exist_ok=True)
        folders.replace(path, text.encode())


def finished(out: Path) -> bool:
    """The profile is written last."""
    return (out / FILE).exists()


def latest(out: Path) -> str | None:
    """The last whole checkpoint. A kill may have cut off a later one, whose state is written last."""
    found = sorted(
        (out / CHECKPOINTS).glob("checkpoint-*"), key=lambda path: int(path.name.rpartition("-")[2])
    )
    for path in reversed(found):
        try:
            json.loads((path / "trainer_state.json").read_text())
        except (OSError, ValueError):
            continue
        return str(path)
    return None
