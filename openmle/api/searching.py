"""The public functions that search and resume. Each command calls the one of its name."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from openmle.api.arguments import Tasks, described, new_folder, optional_path
from openmle.api.experiments import run_ablation, run_tuning
from openmle.api.flags import hooks, resumed, settings
from openmle.api.notebook import blocking
from openmle.api.options import ModelOptions, Place, ResumeOptions, SearchOptions
from openmle.api.run import Run
from openmle.reports import terminal
from openmle_evo import output_folder
from openmle_evo.log_file import logging_to
from openmle_evo.records.search_plan import SearchPlan
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.storage import relocation
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.errors import InputError
from openmle_gym.system.config import given
from openmle_gym.system.keywords import deferred, keywords
from openmle_gym.system.logs import Say, logger, reporting

if TYPE_CHECKING:
    from openmle_evo.prompts.render import Message
else:
    Message = deferred("openmle_evo.prompts.render", "Message")


@keywords
def search(
    task: Tasks,
    *,
    out: Place | None = None,
    config: Place | None = None,
    on_best: str | None = None,
    on_end: str | None = None,
    say: Say = terminal.say,
    started: float | None = None,
    **options: Unpack[SearchOptions],
) -> Run:
    """Search for the best programs for a task, and blend them into an ensemble.

    Args:
        task: A data frame, a table, a folder or a built-in name. A list of them makes a batch.
        out: The run's folder. By default, a new one under runs/.
        config: A TOML file of settings, which the options override.
        on_best: A shell command to run on each new best. Facts reach it as OPENMLE_RUN, OPENMLE_SCORE...
        on_end: A shell command to run when a run ends. Neither command is stored for a resume.
        say: Called with each line of progress. By default, the lines go to stderr.
        started: When the budget began, on `time.monotonic`. By default, now.

    Returns:
        The finished run.

    Raises:
        InputError: The data or an option is wrong.
        InfrastructureError: Something around the programs failed, such as the sandbox.

    Example:
        >>> run = openmle.search(train, target="price", test=test, budget="5m", out="run")
        >>> run.estimate
    """
    started, out = started or time.monotonic(), Path(out or new_folder())
    output_folder.refuse_to_overwrite(out)
    with reporting(say), logging_to(out), described(task, options, out) as (sources, flags):
        batch = Batch.of(sources, settings(flags, optional_path(config)))
        if batch.settings.goal and not (batch.settings.models or batch.settings.proposers):
            logger.info("The recipes cannot read --goal; it is for a --model.")
        return _launch(batch, out, started, hooks(on_best, on_end, optional_path(config)))


@keywords
def resume(
    run: Place,
    *,
    data: Place | None = None,
    on_best: str | None = None,
    on_end: str | None = None,
    say: Say = terminal.say,
    started: float | None = None,
    **options: Unpack[ResumeOptions],
) -> Run:
    """Continue an interrupted run, batch, ablation or tuning, or give a finished run a larger budget.

    The budgets, the models, the goal and where programs run can change. A budget is the new total, with
    what is used. `model` replaces the run's models, and a new one is looked for on the same server.

    Args:
        run: A `Run`, or its folder.
        data: The folder that the task's files were moved to, if they were.
        on_best: A shell command to run on each new best. Facts reach it as OPENMLE_RUN, OPENMLE_SCORE...
        on_end: A shell command to run when a run ends. Neither command is stored for a resume.
        say: Called with each line of progress. By default, the lines go to stderr.
        started: When this call's time began to count, on `time.monotonic`. By default, now.

    Returns:
        The finished run.

    Example:
        >>> run = openmle.resume("run", budget="1h")
    """
    started, folder, moved = started or time.monotonic(), Path(run), optional_path(data)
    changed = given(options)
    commands, kind = hooks(on_best, on_end), output_folder.kind_of(folder)
    if kind in ("ablation", "tuning") and (
        changed.keys() & ModelOptions.__annotations__ or commands != Hooks()
    ):
        raise InputError(f"The runs of this {kind} are compared, so only budgets and machines can change.")

    def updated(before: Settings) -> dict[str, Settings]:
        return {"settings": resumed(before, changed)}

    with reporting(say), logging_to(folder):
        if kind == "tuning":
            from openmle_evo.experiments.harness_tuning.tune import read

            plan = read(folder).plan
            run_tuning(plan.model_copy(update=updated(plan.settings)), folder, moved)
            return Run(folder)
        batch = Batch.open(folder)
        batch = batch.model_copy(update=updated(batch.settings))
        if changed.keys() & {"max_tokens", "max_dollars", "model"}:
            # Format 1 gave each run the whole cap, and a batch of recipes had none to share.
            batch = batch.sharing()
        if kind == "ablation":
            run_ablation(batch, folder, moved)
            return Run(folder)
        batch = batch.model_copy(update={"settings": relocation.plugins(batch.settings, folder)})
        return _launch(batch, folder, started, commands, moved)


@keywords
def first_prompt(
    task: Tasks, *, config: Place | None = None, say: Say = terminal.say, **options: Unpack[SearchOptions]
) -> list[Message]:
    """Return the first prompt that `search` would send. No model is contacted and no program runs.

    Args:
        task: As for `search`. Of a list, the first task is shown.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        The messages, each a dict with a "role" and a "content".

    Example:
        >>> for message in openmle.first_prompt(train, target="price", private=True):
        ...     print(message["content"])
    """
    prompt = _plan(task, options, config, say, with_a_model=True).prompt
    return [cast("Message", message) for message in prompt]


@keywords
def dry_run(
    task: Tasks, *, config: Place | None = None, say: Say = terminal.say, **options: Unpack[SearchOptions]
) -> SearchPlan:
    """Return the plan that `search` would follow. No model is contacted and no program runs.

    Args:
        task: As for `search`. Of a list, the first task is planned.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        The workers, folds, rows and limits, the time that is kept back, and the first `prompt`. `slow` and
        `quick` estimate the candidates, tokens and dollars.

    Example:
        >>> plan = openmle.dry_run(train, target="price", budget="12h")
        >>> plan.slow.candidates, plan.quick.candidates
    """
    return _plan(task, options, config, say, with_a_model=False)


def _plan(
    task: Tasks, options: SearchOptions, config: Place | None, say: Say, with_a_model: bool
) -> SearchPlan:
    with (
        reporting(say),
        tempfile.TemporaryDirectory() as scratch,
        described(task, options, Path(scratch)) as (sources, flags),
    ):
        chosen = settings(flags, optional_path(config))
        if with_a_model and not chosen.models:
            logger.info("No --model is named, so this search would send nothing. A model would get this:")
            chosen = chosen.model_copy(update={"models": (ModelSettings(name="any"),)})

        def work() -> SearchPlan:
            with Cluster(chosen.ray_address) as cluster:
                from openmle_evo.search.dry_run.plan import plan_search  # Ray starts meanwhile.

                batch = Batch.of(sources, chosen)
                return plan_search(batch, batch.orders[0], cluster)

        return blocking(work)


def _launch(batch: Batch, out: Path, started: float, commands: Hooks, data: Path | None = None) -> Run:
    def work() -> None:
        with Cluster(batch.settings.ray_address) as cluster:
            from openmle_evo.search.launch import launch  # Ray starts while this loads.

            launch(batch, out, cluster, started, data, commands)

    blocking(work)
    return Run(out)
