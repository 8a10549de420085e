"""The public functions that search, resume and measure. Each command calls the one of its name."""

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from openmle.api.arguments import Tasks, described, listed
from openmle.api.flags import hooks, resumed, settings
from openmle.api.notebook import blocking
from openmle.api.options import EvaluateOptions, ModelOptions, Place, ResumeOptions, SearchOptions
from openmle.api.run import Run
from openmle.reports import terminal
from openmle_evo import output_folder
from openmle_evo.log_file import logging_to
from openmle_evo.records.search_plan import SearchPlan
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Script, Settings
from openmle_evo.storage import relocation
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.errors import InputError
from openmle_gym.sandbox.base import Limits, Status
from openmle_gym.system import atomic
from openmle_gym.system.config import given, validated
from openmle_gym.system.keywords import deferred, keywords, several
from openmle_gym.system.logs import Say, logger, reporting
from openmle_gym.tables.frames import Table

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.report import Report
    from openmle_evo.experiments.harness_tuning.record import TuningPlan, TuningRecord
    from openmle_evo.prompts.render import Message
else:
    Report = deferred("openmle_evo.experiments.ablation.report", "Report")
    TuningRecord = deferred("openmle_evo.experiments.harness_tuning.record", "TuningRecord")
    Message = deferred("openmle_evo.prompts.render", "Message")


@dataclass(frozen=True)
class Evaluation:
    """One program's result. `score` is in the metric's own units, and None unless `status` is "ok"."""

    status: Status
    metric: str
    score: float | None
    log: str
    seconds: float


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
        batch = Batch.of(sources, settings(flags, _path(config)))
        if batch.settings.goal and not (batch.settings.models or batch.settings.proposers):
            logger.info("The recipes cannot read --goal; it is for a --model.")
        return _launch(batch, out, started, hooks(on_best, on_end, _path(config)))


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
    started, folder, moved = started or time.monotonic(), Path(run), _path(data)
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
            _tune(plan.model_copy(update=updated(plan.settings)), folder, moved)
            return Run(folder)
        batch = Batch.open(folder)
        batch = batch.model_copy(update=updated(batch.settings))
        if changed.keys() & {"max_tokens", "max_dollars", "model"}:
            # Format 1 gave each run the whole cap, and a batch of recipes had none to share.
            batch = batch.sharing()
        if kind == "ablation":
            _run_ablation(batch, folder, moved)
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
        chosen = settings(flags, _path(config))
        if with_a_model and not chosen.models:
            logger.info("No --model is named, so this search would send nothing. A model would get this:")
            chosen = chosen.model_copy(update={"models": (ModelSettings(name="any"),)})

        def work() -> SearchPlan:
            with Cluster(chosen.ray_address) as cluster:
                from openmle_evo.search.dry_run.plan import plan_search  # Ray starts meanwhile.

                return plan_search(Batch.of(sources, chosen), cluster)

        return blocking(work)


@keywords
def evaluate(
    task: Table, program: Place, *, say: Say = terminal.say, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """Run one script in a sandbox and score it on held-out rows, as a search would.

    Args:
        task: A data frame, a table, a folder or a built-in name.
        program: The path of the Python script.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        Its `status`, `metric`, `score`, `log` and `seconds`. A script that fails raises nothing.

    Example:
        >>> openmle.evaluate(train, "run/best.py", target="price", timeout="5m").score
    """
    from openmle.inference.local_worker import local_sandbox
    from openmle_evo import sizing
    from openmle_gym.evaluation.cross_validation import cross_validate
    from openmle_gym.evaluation.evaluator import Evaluator
    from openmle_gym.loading.load import load
    from openmle_gym.splits import plan

    with (
        reporting(say),
        tempfile.TemporaryDirectory() as scratch,
        described(task, options, Path(scratch)) as (sources, flags),
    ):
        if len(sources) > 1:
            raise InputError("evaluate takes one task. Call it once for each.")
        chosen, script = settings(flags), Script.read(Path(program))
        dataset = load(sources[0])
        folds = plan(dataset, chosen.folds or sizing.most_folds(dataset.task), chosen.seed)
        for note in dataset.notes:
            logger.info(note)
        opening = local_sandbox(
            chosen, dataset.task, dataset.hidden, False, programs=[script.code], held=dataset.nbytes
        )
        with opening as (sandbox, memory):
            fit_seconds = chosen.fit_seconds or sizing.fit_seconds(None, 1, chosen.timeout)
            timeout = chosen.timeout or sizing.timeout(fit_seconds, None)
            limits = Limits(seconds=timeout, memory=memory, disk=chosen.disk, fit_seconds=fit_seconds)
            result = cross_validate(Evaluator(sandbox), dataset, folds, script.code, limits)
    return Evaluation(result.status, dataset.task.metric, result.score, result.log, result.times.total)


@keywords
def ablate(
    preset: str,
    task: Tasks,
    *,
    arms: str | Sequence[str] = (),
    out: Place | None = None,
    config: Place | None = None,
    say: Say = terminal.say,
    **options: Unpack[SearchOptions],
) -> Report:
    """Measure what a part of the search is worth, with paired runs. The same call resumes.

    Args:
        preset: "crossover", "memory", "priors", "ensemble", "strategies", "model-crossover" or "custom".
        task: One task or a list, as for `search`.
        arms: With "custom": each "NAME: SETTING=VALUE ..." or a TOML file. The first is the control.
        out: The ablation's folder. By default, a new one under runs/.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        The findings, which are also written to report.json and report.html in `out`.

    Example:
        >>> report = openmle.ablate("crossover", ["titanic", "wells"], seeds=5, evals=100, out="cross")
    """
    from openmle.api.arms import arms_of
    from openmle_evo.experiments.ablation.design import design

    out = Path(out or new_folder())
    for name in (output_folder.FINDINGS, output_folder.REPORT):
        if (out / name).exists() and not output_folder.kind_of(out):
            raise InputError(f"{out / name} exists and would be overwritten. Choose another --out.")
    with reporting(say), logging_to(out), described(task, options, out) as (sources, flags):
        named = [str(arm) for arm in several(arms)]
        return _run_ablation(design(sources, *arms_of(preset, named, flags, _path(config))), out)


@keywords
def tune(
    evolve: Tasks,
    holdout: Tasks,
    *,
    rounds: int | None = None,
    repeats: int | None = None,
    gates: bool | None = None,
    out: Place | None = None,
    config: Place | None = None,
    say: Say = terminal.say,
    **options: Unpack[SearchOptions],
) -> TuningRecord:
    """Edit the harness (settings and prompts) to search better, and score the result on other tasks.

    Budgets apply to each search, and the caps to the whole tuning. The same call resumes.

    Args:
        evolve: The task or tasks on which edits are measured.
        holdout: The task or tasks that are scored once, at the end.
        rounds: Rounds of two candidates each. Default: 10.
        repeats: Runs of the starting harness, from which the noise is measured. Default: 3.
        gates: If False, any edit that scores higher is kept.
        out: The tuning's folder, which gets harness.toml. By default, a new one under runs/.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        Every candidate and what became of it, as in tuning.json.

    Example:
        >>> openmle.tune(["wells", "diabetes"], "titanic", rounds=10, evals=30, out="tuned")
        >>> openmle.search("penguins", config="tuned/harness.toml")
    """
    from openmle_evo.experiments.harness_tuning.record import TuningPlan
    from openmle_evo.experiments.harness_tuning.scorer import resolved

    out, own = Path(out or new_folder()), {"rounds": rounds, "repeats": repeats, "gates": gates}
    evolve, holdout = listed(evolve), listed(holdout)
    if not (evolve and holdout):
        raise InputError("Name at least one task with --evolve, and another with --holdout.")
    with reporting(say), logging_to(out), described([*evolve, *holdout], options, out) as (sources, flags):
        tasks = {"evolve": sources[: len(evolve)], "holdout": sources[len(evolve) :]}
        chosen = resolved(settings(flags, _path(config)), tasks["evolve"])
        return _tune(validated(TuningPlan, tasks | given(own) | {"settings": chosen}), out)


def new_folder() -> Path:
    """Name a default output folder, by the time and the process."""
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def _path(path: Place | None) -> Path | None:
    return None if path is None else Path(path)


def _launch(batch: Batch, out: Path, started: float, commands: Hooks, data: Path | None = None) -> Run:
    def work() -> None:
        with Cluster(batch.settings.ray_address) as cluster:
            from openmle_evo.search.launch import launch  # Ray starts while this loads.

            launch(batch, out, cluster, started, data, commands)

    blocking(work)
    return Run(out)


def _run_ablation(batch: Batch, out: Path, data: Path | None = None) -> Report:
    """Run or resume an ablation, and write its findings beside its cells."""
    from openmle_evo.experiments.ablation import runner

    report = blocking(lambda: runner.ablate(batch, out, data))
    from openmle.reports.html import ablation

    atomic.write(out / output_folder.FINDINGS, report.model_dump_json(indent=1).encode())
    atomic.write(out / output_folder.REPORT, ablation.page(report).encode())
    return report


def _tune(plan: "TuningPlan", out: Path, data: Path | None = None) -> TuningRecord:
    from openmle.reports.html import tuning
    from openmle_evo.experiments.harness_tuning.tune import tune

    record = blocking(lambda: tune(plan, out, data))
    atomic.write(out / output_folder.REPORT, tuning.page(record).encode())
    return record
