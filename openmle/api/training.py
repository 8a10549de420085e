"""Train a model to make a search's moves."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from openmle.reports import terminal
from openmle_gym.errors import InputError
from openmle_gym.system.environ import library_environment
from openmle_gym.system.logs import Say, logger, reporting

if TYPE_CHECKING:
    from openmle_evo.prompts.render import Templates
    from openmle_rl.data.traces import Example, Traces
    from openmle_rl.settings import GrpoSettings, SftSettings, TraceSettings

Place = str | os.PathLike[str]


def train(
    method: Literal["sft", "grpo"],
    runs: Place | Sequence[Place],
    *,
    out: str | Path,
    model: str | Path | None = None,
    exclude: Place | Sequence[Place] = (),
    config: str | Path | None = None,
    say: Say = terminal.say,
    **options: Any,
) -> str:
    """Returns what `search` takes as its `model`. Needs the rl extra. The same call resumes."""
    from openmle.api.notebook import blocking
    from openmle_gym.system.config import read
    from openmle_rl.settings import GrpoSettings, SftSettings

    if method not in ("sft", "grpo"):
        raise InputError(f"The method is sft or grpo, not {method!r}.")
    flags, file = options | {"model": model and str(model)}, Path(config) if config else None
    given = _names(runs), _names(exclude), Path(out)
    with reporting(say if os.environ.get("RANK", "0") == "0" else None), library_environment():
        if method == "sft":
            blocking(lambda: _sft(read(SftSettings, flags, file), *given))
        else:
            blocking(lambda: _grpo(read(GrpoSettings, flags, file), *given))
    return f"local:{out}"


def _names(places: Place | Sequence[Place]) -> list[str]:
    return [os.fspath(place) for place in ([places] if isinstance(places, str | os.PathLike) else places)]


def _sft(settings: "SftSettings", names: list[str], exclude: list[str], out: Path) -> None:
    from openmle_rl.data import trace_files
    from openmle_rl.data.traces import Traces
    from openmle_rl.tasks import sketches

    runs, excluded = list(map(Path, names)), sketches(exclude)
    if any(run.is_file() for run in runs):
        rows = trace_files.read(runs, excluded, settings.prompts)
        settings = settings.model_copy(update={"prompts": rows[0]["prompts"]})
    elif "WORLD_SIZE" in os.environ:
        raise InputError("With several processes, train on a file: make it with `openmle traces`.")
    else:
        rows, found = [], Traces.gather(runs, excluded)  # Refuses useless runs before the slow imports.
    from openmle_rl.trainers.session import TrainingSession
    from openmle_rl.trainers.sft import train as fit

    with TrainingSession(settings, out) as student:
        if not rows:
            rows = harvest(found, student.profile.templates, settings)
            logger.info(found.account())
        fit(student, settings, rows)
        logger.info(f"Search with it: openmle search TASK --model local:{out}")


def _grpo(settings: "GrpoSettings", tasks: list[str], exclude: list[str], out: Path) -> None:
    from openmle_gym.source import Source
    from openmle_rl.tasks import sketches, subjects

    excluded = sketches(exclude)
    found = [
        one for one in subjects(Source(task=task) for task in tasks) if not one.sketch.shares_data(*excluded)
    ]
    if not found:
        raise InputError("Every task is excluded. Name others to train on.")
    from openmle_rl.trainers.grpo import train as fit
    from openmle_rl.trainers.session import TrainingSession

    with TrainingSession(settings, out) as student:
        fit(student, settings, found)
        logger.info(f"Search with it: openmle search TASK --model local:{out}")


def harvest(found: "Traces", templates: "Templates", settings: "TraceSettings") -> list["Example"]:
    if settings.inject:
        found.inject(settings)
    return found.rows(templates, settings.reasoning, settings.validation)
