"""What the commands do, as functions. Keywords are the commands' flags, with underscores.

Bad input raises `InputError`. Progress goes to `say`, a line at a time.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openmle.api.arguments import Table, Tasks, described, listed
from openmle.api.flags import settings
from openmle.api.notebook import blocking
from openmle.api.run import Run
from openmle.reports import terminal
from openmle_evo import output_folder
from openmle_evo.log_file import logging_to
from openmle_evo.settings.search import Budgets, Compute, Script, Settings
from openmle_evo.storage import relocation
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.errors import InputError
from openmle_gym.sandbox.base import Limits, Status
from openmle_gym.system import atomic
from openmle_gym.system.config import given, validated
from openmle_gym.system.logs import Say, logger, reporting

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.report import Report
    from openmle_evo.experiments.harness_tuning.ledger import TuningPlan, TuningRecord
    from openmle_evo.prompts.render import Message


@dataclass(frozen=True)
class Evaluation:
    status: Status
    metric: str
    score: float | None
    log: str
    seconds: float


def search(
    task: Tasks,
    *,
    target: str | Sequence[str] = (),
    test: "Table | None" = None,
    metric: str | Callable[..., float] | None = None,
    budget: str | float | None = None,
    evals: int | None = None,
    model: str | Sequence[str] = (),
    out: str | Path | None = None,
    config: str | Path | None = None,
    say: Say = terminal.say,
    started: float | None = None,
    **options: Any,
) -> Run:
    """Search a data frame, a table, a folder or a built-in task; or a list of them, as a batch.

    The budget counts from `started`, on `time.monotonic`, or else from this call.
    """
    started, out = started or time.monotonic(), Path(out or new_folder())
    options |= {
        "target": target,
        "test": test,
        "metric": metric,
        "budget": budget,
        "evals": evals,
        "model": model,
    }
    output_folder.refuse_to_overwrite(out)
    with reporting(say), logging_to(out), described(task, options, out) as (sources, flags):
        batch = Batch.of(sources, settings(flags, _path(config)))
        if batch.settings.goal and not (batch.settings.models or batch.settings.proposers):
            logger.info("The recipes cannot read --goal; it is for a --model.")
        return _launch(batch, out, started)


def resume(
    run: str | Path | Run,
    *,
    data: str | Path | None = None,
    say: Say = terminal.say,
    started: float | None = None,
    **options: Any,
) -> Run:
    """Carry on with a run, a batch, an ablation or a tuning. `options` are new budgets, or where to run.

    `data` is the folder that the task's files were moved to.
    """
    started, folder, moved = started or time.monotonic(), Path(run), _path(data)
    changed = given(options)
    if fixed := changed.keys() - {*Budgets.model_fields, *Compute.model_fields}:
        raise InputError(f"A resume can change the budgets and where programs run, but not {min(fixed)}.")

    def updated(before: Settings) -> dict[str, Settings]:
        return {"settings": validated(Settings, before.model_dump() | changed)}

    with reporting(say), logging_to(folder):
        if (kind := output_folder.kind_of(folder)) == "tuning":
            from openmle_evo.experiments.harness_tuning.tune import read

            plan = read(folder).plan
            _tune(plan.model_copy(update=updated(plan.settings)), folder, moved)
            return Run(folder)
        batch = Batch.open(folder)
        batch = batch.model_copy(update=updated(batch.settings))
        if changed.keys() & {"max_tokens", "max_dollars"}:  # Format 1 gave each run the whole cap.
            batch = batch.sharing()
        if kind == "ablation":
            _conduct(batch, folder, moved)
            return Run(folder)
        batch = batch.model_copy(update={"settings": relocation.plugins(batch.settings, folder)})
        return _launch(batch, folder, started, moved)


def first_prompt(
    task: Tasks, *, config: str | Path | None = None, say: Say = terminal.say, **options: Any
) -> list["Message"]:
    """What `search` would send first. No model is contacted and no program runs."""
    with (
        reporting(say),
        tempfile.TemporaryDirectory() as scratch,
        described(task, options, Path(scratch)) as (sources, flags),
    ):
        chosen = settings(flags, _path(config))

        def work() -> list["Message"]:
            with Cluster(chosen.ray_address) as cluster:
                from openmle_evo.search.dry_run import rehearse  # Ray starts while this loads.

                return rehearse(sources[0], chosen, cluster)

        return blocking(work)


def evaluate(task: Table, program: str | Path, *, say: Say = terminal.say, **options: Any) -> Evaluation:
    """Judge the script in the file `program` as a search would."""
    from openmle.inference.local_worker import bench
    from openmle_evo import sizing
    from openmle_gym.evaluation.cross_validation import judge
    from openmle_gym.evaluation.evaluator import Evaluator
    from openmle_gym.loading.load import load
    from openmle_gym.splits import plan

    with (
        reporting(say),
        tempfile.TemporaryDirectory() as scratch,
        described(task, options, Path(scratch)) as (sources, flags),
    ):
        chosen, script = settings(flags), Script.read(Path(program))
        dataset = load(sources[0])
        folds = plan(dataset, chosen.folds or sizing.folds(dataset.task, None), chosen.seed)
        for note in dataset.notes:
            logger.info(note)
        with bench(chosen, dataset, False) as (sandbox, memory):
            limits = Limits(seconds=chosen.timeout or sizing.LONGEST_UNBUDGETED, memory=memory)
            verdict = judge(Evaluator(sandbox), dataset, folds, script.code, limits)
    return Evaluation(verdict.status, dataset.task.metric, verdict.score, verdict.log, verdict.seconds)


def ablate(
    preset: str,
    task: Tasks,
    *,
    arms: Sequence[str] = (),
    out: str | Path | None = None,
    config: str | Path | None = None,
    say: Say = terminal.say,
    **options: Any,
) -> "Report":
    """Measure what a part of the search is worth. The same call resumes."""
    from openmle.api.arms import arms_of
    from openmle_evo.experiments.ablation.design import design

    out = Path(out or new_folder())
    for name in (output_folder.FINDINGS, output_folder.REPORT):
        if (out / name).exists() and not output_folder.kind_of(out):
            raise InputError(f"{out / name} exists and would be overwritten. Choose another --out.")
    with reporting(say), logging_to(out), described(task, {"model": ()} | options, out) as (sources, flags):
        return _conduct(design(sources, *arms_of(preset, arms, flags, _path(config))), out)


def tune(
    evolve: Tasks,
    holdout: Tasks,
    *,
    rounds: int | None = None,
    repeats: int | None = None,
    gates: bool | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    say: Say = terminal.say,
    **options: Any,
) -> "TuningRecord":
    """Improve the harness on some tasks, and score the result once on others. The same call resumes."""
    from openmle_evo.experiments.harness_tuning.ledger import TuningPlan
    from openmle_evo.experiments.harness_tuning.trials import resolved

    out, own = Path(out or new_folder()), {"rounds": rounds, "repeats": repeats, "gates": gates}
    evolve, holdout = listed(evolve), listed(holdout)
    if not (evolve and holdout):
        raise InputError("Name at least one task with --evolve, and another with --holdout.")
    with reporting(say), logging_to(out), described([*evolve, *holdout], options, out) as (sources, flags):
        tasks = {"evolve": sources[: len(evolve)], "holdout": sources[len(evolve) :]}
        chosen = resolved(settings(flags, _path(config)), tasks["evolve"])
        return _tune(validated(TuningPlan, tasks | given(own) | {"settings": chosen}), out)


def new_folder() -> Path:
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)


def _launch(batch: Batch, out: Path, started: float, data: Path | None = None) -> Run:
    def work() -> None:
        with Cluster(batch.settings.ray_address) as cluster:
            from openmle_evo.search.launch import launch  # Ray starts while this loads.

            launch(batch, out, cluster, started, data)

    blocking(work)
    return Run(out)


def _conduct(batch: Batch, out: Path, data: Path | None = None) -> "Report":
    """Run or resume an ablation, and write its findings beside its cells."""
    from openmle_evo.experiments.ablation import runner

    report = blocking(lambda: runner.ablate(batch, out, data))
    from openmle.reports.html import ablation

    atomic.write(out / output_folder.FINDINGS, report.model_dump_json(indent=1).encode())
    atomic.write(out / output_folder.REPORT, ablation.page(report).encode())
    return report


def _tune(plan: "TuningPlan", out: Path, data: Path | None = None) -> "TuningRecord":
    from openmle.reports.html import tuning
    from openmle_evo.experiments.harness_tuning.tune import tune

    ledger = blocking(lambda: tune(plan, out, data))
    atomic.write(out / output_folder.REPORT, tuning.page(ledger).encode())
    return ledger
