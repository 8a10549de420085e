"""Start or resume a tuning in its folder."""

import shutil
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from openmle_evo import output_folder
from openmle_evo.experiments.ablation.design import refuse_repeats
from openmle_evo.experiments.ablation.pairs import cost_unit
from openmle_evo.experiments.harness_tuning import harness
from openmle_evo.experiments.harness_tuning.editors import ByModel, at_random
from openmle_evo.experiments.harness_tuning.record import TuningPlan, TuningRecord
from openmle_evo.experiments.harness_tuning.rounds import evolve
from openmle_evo.experiments.harness_tuning.scorer import HarnessScorer
from openmle_evo.journal import Journal
from openmle_evo.output_folder import RUNS
from openmle_evo.settings.search import Compute
from openmle_evo.storage import relocation
from openmle_evo.storage.overlap import share_data
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger
from openmle_gym.task import Task

TASKS = ("evolve", "holdout")


def tune(plan: TuningPlan, out: Path, data: Path | None = None) -> TuningRecord:
    """Run a tuning to its end. After every step, its record and the incumbent harness are saved in `out`."""
    had_log = (out / output_folder.LOG).exists()
    record = _resumed(plan, out) if output_folder.kind_of(out) == "tuning" else _begun(plan, out)
    if record.holdout:
        return record
    record, tasks = _loaded(record, out, data)
    scorer, models = HarnessScorer(record.plan, out), plan.settings.language_models

    def save(record: TuningRecord) -> TuningRecord:
        atomic.write(out / output_folder.TUNING, record.model_dump_json(indent=1).encode())
        atomic.write(out / output_folder.HARNESS, harness.as_toml(record.harness).encode())
        return record

    with output_folder.lock(out):
        if not save(record).repeats:
            logger.info(f"Measuring the starting harness {plan.repeats} times, to learn its noise.")
            try:
                record = save(record.model_copy(update={"repeats": scorer.calibrate(record.start)}))
            except InputError:
                _undo_if_idle(out, keep_log=had_log)
                raise
        for state in evolve(record, tasks, ByModel(models[0]) if models else at_random, scorer.measure):
            for one in (one for one in state.candidates if one not in record.candidates):
                logger.info(
                    f"Candidate {one.name}, {one.verdict}: {one.reason or '; '.join(map(str, one.edits))}"
                )
            record = save(state)
        logger.info("Scoring the held-out tasks.")
        return save(record.model_copy(update={"holdout": scorer.hold_out(record.start, record.harness)}))


def read(out: Path) -> TuningRecord:
    """Read the record of the tuning in this folder."""
    try:
        return TuningRecord.model_validate_json((out / output_folder.TUNING).read_bytes())
    except ValidationError as error:
        raise InputError(f"{out / output_folder.TUNING} is damaged, or from a later OpenMLE.") from error


def _begun(plan: TuningPlan, out: Path) -> TuningRecord:
    output_folder.refuse_to_overwrite(out)
    for name in (output_folder.HARNESS, RUNS):
        if (out / name).exists():
            raise InputError(f"{out / name} exists and would be overwritten. Choose another --out.")
    if (strategy := plan.settings.strategy) not in ("evo", "greedy"):
        raise InputError(f"The settings that are tuned are those of evo and greedy, not {strategy}.")
    refuse_repeats(plan.holdout)
    return TuningRecord(plan=plan.sharing(), start=harness.starting(plan.settings))


def _resumed(plan: TuningPlan, out: Path) -> TuningRecord:
    """Read the record, and refuse a changed plan.

    Candidates are judged against earlier scores, so the machines may change only if time plays no part.
    """
    record = read(out)
    by_time = plan.settings.timed or cost_unit([plan.settings]) != "tokens"
    free = () if by_time else (*Compute.model_fields, "parallel")
    before, now = (
        one.model_dump(exclude={"settings", "shares", *TASKS}) | one.settings.model_dump()
        for one in (record.plan, plan)
    )
    changed = [name for name in now if now[name] != before[name] and name not in free]
    changed += [name for name in TASKS if not _are_same(getattr(record.plan, name), getattr(plan, name))]
    if changed:
        raise InputError(f"{out} holds a tuning with other {changed[0]}. Choose another --out.")
    return record.model_copy(update={"plan": record.plan.model_copy(update={"settings": plan.settings})})


def _are_same(sources: Sequence[Source], others: Sequence[Source]) -> bool:
    return len(sources) == len(others) and all(map(relocation.is_same_task, sources, others))


def _loaded(record: TuningRecord, out: Path, moved: Path | None) -> tuple[TuningRecord, list[Task]]:
    """Load and check all tasks now, so that a bad held-out one costs no hours.

    Also return those to evolve on.
    """
    plan = record.plan
    if record.fingerprints:
        found = {
            name: tuple(relocation.present(one, out, moved) for one in getattr(plan, name)) for name in TASKS
        }
        plan = plan.model_copy(update=found)
    data = {source: load(source) for source in (*plan.evolve, *plan.holdout)}
    for source, other in product(plan.evolve, plan.holdout):
        if share_data(data[source], data[other]):
            raise InputError(f"{other.task} shares data with {source.task}, so it cannot be held out.")
    for source, fingerprint in zip(data, record.fingerprints, strict=False):
        if data[source].fingerprint != fingerprint:
            raise InputError(
                f"The data in {source.task} has changed since the tuning began. "
                "Restore it, or say where it is with `openmle resume --data FOLDER`."
            )
    fingerprints = tuple(dataset.fingerprint for dataset in data.values())
    record = record.model_copy(update={"plan": plan, "fingerprints": fingerprints})
    return record, [data[one].task for one in plan.evolve]


def _undo_if_idle(out: Path, *, keep_log: bool) -> None:
    """Remove a tuning in which no search made a move, so that the corrected command can use the folder."""
    for path in (out / RUNS).rglob(output_folder.JOURNAL):
        with Journal.read(path.parent) as journal:
            if journal.last_move():
                return
    shutil.rmtree(out / RUNS, ignore_errors=True)
    for name in (output_folder.TUNING, output_folder.HARNESS):
        (out / name).unlink()
    if not keep_log:
        (out / output_folder.LOG).unlink(missing_ok=True)
