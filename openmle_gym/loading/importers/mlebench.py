"""Import a competition as MLE-bench prepares it, in ID/prepared/public and ID/prepared/private."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from openmle_gym.errors import InputError
from openmle_gym.loading.importers import declared, kaggle
from openmle_gym.source import Source
from openmle_gym.system import paths
from openmle_gym.task_config import RawTask, TaskConfig, read_config

ANSWERS = ("answers.csv", "test.csv")


def known_config(id: str, reading_version: int | None = None) -> TaskConfig | None:
    """Return a competition's bundled config, if any. A stored run gets the one that it began with."""
    folder = paths.bundled("tasks") / "mlebench"
    found = (folder / f"version{reading_version}" / f"{id}.toml", folder / f"{id}.toml")
    return next((read_config(path) for path in found if path.is_file()), None)


def known_metric(id: str) -> str | None:
    known = known_config(id)
    return known.metric if known else None


def read(root: Path, source: Source, name: str) -> RawTask:
    # An archive may be named for the competition without holding a folder of that name.
    id = name if known_config(name) else root.name
    public = root / "prepared" / "public"
    if known := known_config(id, source.reading_version):
        known = declared.described(public, known, id)
        if not (public / str(known.answers)).exists():
            known = known.model_copy(update={"answers": None})
        raw: RawTask | None = declared.read(public, known, source)
    else:
        answers = next(
            (path for file in ANSWERS if (path := public.with_name("private") / file).is_file()), None
        )
        raw = kaggle.read(public, source, id, answers=answers)
    if raw is None:
        raise InputError(
            f"{id} is not in MLE-bench Lite and has no training table; describe it in a task.toml"
        )
    leaderboard = raw.config.leaderboard or _leaderboard(root, id)
    return replace(
        raw,
        config=raw.config.model_copy(update={"leaderboard": leaderboard}),
        competition=id,
        originals=(root,),
    )


def _leaderboard(root: Path, id: str) -> str | None:
    """Find leaderboard.csv in the competition's folder or the mlebench package. Skip Git LFS pointers."""
    spec = find_spec("mlebench")
    installed = [Path(path, "competitions", id) for path in (spec and spec.submodule_search_locations) or ()]
    for path in (folder / "leaderboard.csv" for folder in (root, *installed)):
        if path.is_file() and not path.read_bytes().startswith(b"version "):
            return str(path)
    return None
