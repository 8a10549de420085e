"""Manage a training's output folder: its settings, its checkpoints and the trained model."""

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
STATE = "trainer_state.json"
POOL = "pool"
TENSORBOARD = "tensorboard"


def claim(out: Path, order: Mapping[str, object], free: Collection[str] = ()) -> IO[str]:
    """Lock `out` for the training that `order` describes. The keys in `free` may differ from before.

    The same training resumes. Another may replace one that saved nothing. Settings that did not exist
    when the training began do not count.
    """
    path = out / ORDER
    if not path.exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    lock = output_folder.lock(out)
    before, now = stored(out), json.loads(json.dumps(order))
    if changed := sorted(name for name in before.keys() - {*free} if before[name] != now.get(name)):
        leftovers = [leftover for leftover in out.glob("[!.]*") if leftover != path]
        if latest(out) or any(
            leftover.name not in (CHECKPOINTS, POOL, TENSORBOARD) for leftover in leftovers
        ):
            lock.close()
            raise InputError(f"{out} holds a training with other {', '.join(changed)}. Choose another --out.")
        for leftover in leftovers:
            shutil.rmtree(leftover)
    atomic.write(path, json.dumps(now, indent=2, sort_keys=True).encode())
    return lock


def stored(out: Path) -> dict[str, object]:
    """Read the order of the training in `out`. It is empty if there is none."""
    path = out / ORDER
    return dict(json.loads(path.read_text())) if path.exists() else {}


def finished(out: Path) -> bool:
    """Whether the training has ended. Its prompt profile is written last."""
    return (out / FILE).exists()


def saved_steps(out: Path) -> int:
    """Return the steps that the training had taken when it ended."""
    return int(json.loads((out / STATE).read_text())["global_step"])


def at_step(out: Path, step: int) -> Path:
    return out / CHECKPOINTS / f"checkpoint-{step}"


def latest(out: Path) -> str | None:
    """Find the last complete checkpoint. A kill may have cut off a later one before its state."""
    found = sorted(
        (out / CHECKPOINTS).glob("checkpoint-*"), key=lambda path: int(path.name.rpartition("-")[2])
    )
    for path in reversed(found):
        try:
            json.loads((path / STATE).read_text())
        except (OSError, ValueError):
            continue
        return str(path)
    return None
