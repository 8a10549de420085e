"""The public functions that measure the search itself. Each command calls the one of its name."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from openmle.api.arguments import Tasks, described, listed, new_folder, optional_path
from openmle.api.flags import settings
from openmle.api.notebook import blocking
from openmle.api.options import Place, SearchOptions
from openmle.reports import terminal
from openmle_evo import output_folder
from openmle_evo.log_file import logging_to
from openmle_evo.storage.batch import Batch
from openmle_evo.workers.cluster import Cluster
from openmle_gym.errors import InputError
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.system.config import given, validated
from openmle_gym.system.keywords import deferred, keywords, several
from openmle_gym.system.logs import Say, reporting

if TYPE_CHECKING:
    from openmle_evo.experiments.ablation.costs import ArmCost
    from openmle_evo.experiments.ablation.report import Report
    from openmle_evo.experiments.harness_tuning.record import TuningPlan, TuningRecord
else:
    ArmCost = deferred("openmle_evo.experiments.ablation.costs", "ArmCost")
    Report = deferred("openmle_evo.experiments.ablation.report", "Report")
    TuningRecord = deferred("openmle_evo.experiments.harness_tuning.record", "TuningRecord")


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
    out = Path(out or new_folder())
    for name in (output_folder.FINDINGS, output_folder.REPORT, output_folder.RESULTS):
        if (out / name).exists() and not output_folder.kind_of(out):
            raise InputError(f"{out / name} exists and would be overwritten. Choose another --out.")
    with reporting(say), logging_to(out), described(task, options, out) as (sources, flags):
        return run_ablation(_design(preset, arms, sources, flags, config), out)


@keywords
def ablation_costs(
    preset: str,
    task: Tasks,
    *,
    arms: str | Sequence[str] = (),
    config: Place | None = None,
    say: Say = terminal.say,
    **options: Unpack[SearchOptions],
) -> list[ArmCost]:
    """Estimate the runs, hours and money that `ablate` would take. No model is contacted and no program runs.

    Args:
        preset: As for `ablate`.
        task: As for `ablate`.
        arms: As for `ablate`.
        config: A TOML file of settings, which the options override.
        say: Called with each line of progress. By default, the lines go to stderr.

    Returns:
        For each arm, its `runs`, and the lowest and highest `hours`, `tokens` and `dollars`.

    Example:
        >>> sum(arm.hours[1] for arm in openmle.ablation_costs("crossover", ["titanic", "wells"], evals=100))
    """
    from openmle_evo.experiments.ablation.costs import estimate

    with (
        reporting(say),
        tempfile.TemporaryDirectory() as scratch,
        described(task, options, Path(scratch)) as (sources, flags),
    ):
        batch = _design(preset, arms, sources, flags, config)

        def work() -> list[ArmCost]:
            with Cluster(batch.settings.ray_address) as cluster:
                return estimate(batch, cluster)

        return blocking(work)


def _design(
    preset: str,
    arms: str | Sequence[str],
    sources: Sequence[Source],
    flags: dict[str, Any],
    config: Place | None,
) -> Batch:
    from openmle.api.arms import arms_of
    from openmle_evo.experiments.ablation.design import design

    return design(
        sources, *arms_of(preset, [str(arm) for arm in several(arms)], flags, optional_path(config))
    )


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
        chosen = resolved(settings(flags, optional_path(config)), tasks["evolve"])
        return run_tuning(validated(TuningPlan, tasks | given(own) | {"settings": chosen}), out)


def run_ablation(batch: Batch, out: Path, data: Path | None = None) -> Report:
    """Run or resume an ablation, and write its findings beside its cells."""
    from openmle_evo.experiments.ablation import runner

    report = blocking(lambda: runner.ablate(batch, out, data))
    from openmle.reports.html.report import write
    from openmle.reports.text.ablation import results_csv

    atomic.write(out / output_folder.FINDINGS, report.model_dump_json(indent=1).encode())
    atomic.write(out / output_folder.RESULTS, results_csv(report).encode())
    write(out)
    return report


def run_tuning(plan: "TuningPlan", out: Path, data: Path | None = None) -> TuningRecord:
    from openmle.reports.html import tuning
    from openmle_evo.experiments.harness_tuning.tune import tune

    record = blocking(lambda: tune(plan, out, data))
    atomic.write(out / output_folder.REPORT, tuning.page(record).encode())
    return record
