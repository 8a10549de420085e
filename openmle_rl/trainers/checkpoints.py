"""A training's output folder: what it was told, its checkpoints, and at last the model."""

import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from openmle_evo import output_folder
from openmle_evo.llm.profile import FILE
from openmle_gym.errors import InputError
from openmle_gym.system import atomic

ORDER = "training.json"
CHECKPOINTS = "checkpoints"
POOL = "pool"
TENSORBOARD = "tensorboard"


def claim(out: Path, order: Mapping[str, object], free: Collection[str] = ()) -> IO[str]:
    """Lock `out` for this order. The same order may carry on, and any may replace one that got nowhere."""
    text, path = json.dumps(order, indent=2, sort_keys=True), out / ORDER
    if not path.exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    lock = output_folder.lock(out)
    before, now = json.loads(path.read_text() if path.exists() else text), json.loads(text)
    if changed := sorted(name for name in {*before, *now} - {*free} if before.get(name) != now.get(name)):
        leftovers = [entry for entry in out.glob("[!.]*") if entry != path]
        if latest(out) or any(entry.name not in (CHECKPOINTS, POOL, TENSORBOARD) for entry in leftovers):
            lock.close()
            raise InputError(f"{out} holds a training with other {', '.join(changed)}. Choose another --out.")
        for entry in leftovers:
            shutil.rmtree(entry)
    atomic.write(path, text.encode())
    return lock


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
