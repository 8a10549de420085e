"""Train a model to make a search's moves."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from openmle.api.notebook import blocking
from openmle.api.options import Place, TrainOptions
from openmle.reports import terminal
from openmle_gym.errors import InputError
from openmle_gym.system.config import given, read
from openmle_gym.system.environ import library_environment
from openmle_gym.system.keywords import keywords, several
from openmle_gym.system.logs import Say, logger, reporting

if TYPE_CHECKING:
    from openmle_rl.settings import GrpoSettings, SftSettings


@keywords
def train(
    method: Literal["sft", "grpo"],
    runs: Place | Sequence[Place],
    *,
    out: Place,
    model: Place | None = None,
    exclude: Place | Sequence[Place] = (),
    config: Place | None = None,
    say: Say = terminal.say,
    **options: Unpack[TrainOptions],
) -> str:
    """Train a language model to make a search's moves. Needs the rl extra. The same call resumes.

    Args:
        method: "sft" imitates the good moves of runs. "grpo" reinforces moves that score well.
        runs: Runs to learn from. SFT also takes files of traces, and GRPO also takes tasks.
        out: The folder for checkpoints and the trained model.
        model: The Hugging Face name or folder of the model to start from.
        exclude: Tasks that are kept for evaluation, or runs on them.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        The trained model's name, for `search(model=...)`.

    Example:
        >>> name = openmle.train("sft", "run", model="HuggingFaceTB/SmolLM2-135M-Instruct", out="sft")
        >>> openmle.search("titanic", model=name)
    """
    from openmle_rl.settings import GrpoSettings, SftSettings

    if method not in ("sft", "grpo"):
        raise InputError(f"The method is sft or grpo, not {method!r}.")
    own = SftSettings if method == "sft" else GrpoSettings
    if foreign := given(options).keys() - own.model_fields.keys():
        raise InputError(f"{min(foreign)} is an option of the other method, not of {method}.")
    flags, file = {**options, "model": model and os.fspath(model)}, Path(config) if config else None
    if "dev" in given(options):
        flags["dev"] = _names(options["dev"])
    places = _names(runs), _names(exclude), Path(out)
    with reporting(say if _is_main() else None), library_environment():
        if method == "sft":
            blocking(lambda: _sft(read(SftSettings, flags, file), *places))
        else:
            blocking(lambda: _grpo(read(GrpoSettings, flags, file), *places))
    return f"local:{os.fspath(out)}"


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _names(places: Place | Sequence[Place]) -> list[str]:
    return [os.fspath(place) for place in several(places)]


def _sft(settings: "SftSettings", names: list[str], exclude: list[str], out: Path) -> None:
    from openmle_rl.data import trace_files
    from openmle_rl.data.traces import Traces
    from openmle_rl.tasks import sketches
    from openmle_rl.trainers import checkpoints

    settings = settings.resuming(checkpoints.stored(out))
    runs, excluded = list(map(Path, names)), sketches(exclude)
    if any(run.is_file() for run in runs):
        rows = trace_files.read(runs, excluded, settings.prompts)
        settings = settings.model_copy(update={"prompts": rows[0]["prompts"]})
    elif "WORLD_SIZE" in os.environ:
        raise InputError("With several processes, train on a file: make it with `openmle traces`.")
    else:
        rows, found = [], Traces.gather(runs, excluded, settings)  # Refuses before the slow imports.
    from openmle_rl.trainers import sft
    from openmle_rl.trainers.session import TrainingSession

    with TrainingSession(settings, out) as session:
        if not rows:
            rows = found.examples(session.profile.templates)
            logger.info(found.account())
        sft.train(session, settings, rows)
        logger.info(f"Search with it: openmle search TASK --model local:{out}")


def _grpo(settings: "GrpoSettings", names: list[str], exclude: list[str], out: Path) -> None:
    from openmle_gym.source import Source
    from openmle_rl.tasks import load_tasks, sketches

    found, dev = [], []
    if _is_main():  # The other processes get their prompts and rewards from it.
        named, dev = (load_tasks(Source(task=name) for name in each) for each in (names, settings.dev))
        excluded = [*sketches(exclude), *(task.sketch for task in dev)]
        if not (found := [one for one in named if not one.sketch.shares_data(*excluded)]):
            raise InputError("Every task is excluded. Name others to train on.")
    from openmle_rl.trainers import grpo
    from openmle_rl.trainers.session import TrainingSession

    with TrainingSession(settings, out) as session:
        grpo.train(session, settings, found, dev)
        logger.info(f"Search with it: openmle search TASK --model local:{out}")
