"""Start or resume a tuning in its folder."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from openmle_evo import folders
from openmle_evo.likeness import share_data
from openmle_evo.settings import Compute
from openmle_evo.tuning import harness
from openmle_evo.tuning.editors import ByModel, at_random
from openmle_evo.tuning.ledger import Ledger, Plan
from openmle_evo.tuning.rounds import evolve
from openmle_evo.tuning.trials import RUNS, Trials
from openmle_gym.errors import InputError
from openmle_gym.load import load
from openmle_gym.task import Task


def tune(plan: Plan, out: Path, say: Callable[[str], None]) -> Ledger:
    """After every step the ledger is saved, and the harness file is the incumbent's."""
    ledger = _opened(plan, out)
    if ledger.holdout:
        return ledger
    tasks, trials, models = _tasks(plan), Trials(plan, out, say), plan.settings.language_models

    def save(ledger: Ledger) -> Ledger:
        folders.replace(out / folders.TUNING, ledger.model_dump_json(indent=1).encode())
        folders.replace(out / folders.HARNESS, harness.as_toml(ledger.harness).encode())
        return ledger

    with folders.lock(out):
        if not save(ledger).repeats:
            say(f"Measuring the starting harness {plan.repeats} times, to learn its noise.")
            try:
                ledger = save(ledger.model_copy(update={"repeats": trials.calibrate(ledger.start)}))
            except InputError:
                if not any((out / RUNS).rglob(folders.JOURNAL)):  # The mended command can use the folder.
                    (out / folders.TUNING).unlink()
                    (out / folders.HARNESS).unlink()
                raise
        for state in evolve(ledger, tasks, ByModel(models[0], say) if models else at_random, trials.measure):
            for one in (one for one in state.candidates if one not in ledger.candidates):
                say(f"Candidate {one.name}, {one.verdict}: {one.reason or '; '.join(map(str, one.edits))}")
            ledger = save(state)
        say("Scoring the held-out tasks.")
        return save(ledger.model_copy(update={"holdout": trials.hold_out(ledger.start, ledger.harness)}))


def read(out: Path) -> Ledger:
    try:
        return Ledger.model_validate_json((out / folders.TUNING).read_bytes())
    except ValidationError as error:
        raise InputError(f"{out / folders.TUNING} is damaged, or from a later OpenMLE.") from error


def _opened(plan: Plan, out: Path) -> Ledger:
    """Only where programs run may change: the schedule, the noise and the held-out score rest on the rest."""
    if not (out / folders.TUNING).exists():
        folders.refuse_to_overwrite(out)
        if (out / folders.HARNESS).exists():
            raise InputError(
                f"{out / folders.HARNESS} exists and would be overwritten. Choose another --out."
            )
        if plan.settings.strategy not in ("evo", "greedy"):
            raise InputError(
                f"The settings that are tuned are those of evo and greedy, not {plan.settings.strategy}."
            )
        return Ledger(plan=plan, start=harness.starting(plan.settings))
    ledger = read(out)
    before, now = (
        one.model_dump(exclude={"settings"}) | one.settings.model_dump() for one in (ledger.plan, plan)
    )
    if changed := [
        name for name in now if now[name] != before[name] and name not in (*Compute.model_fields, "parallel")
    ]:
        raise InputError(f"{out} holds a tuning with other {changed[0]}. Choose another --out.")
    return ledger.model_copy(update={"plan": plan})


def _tasks(plan: Plan) -> list[Task]:
    """Those to evolve on. All are loaded now, so that a mistake in a held-out one costs no hours."""
    evolving, held_out = ([(source, load(source)) for source in part] for part in (plan.evolve, plan.holdout))
    for (source, dataset), (other, unseen) in product(evolving, held_out):
        if share_data(dataset, unseen):
            raise InputError(f"{other.task} shares data with {source.task}, so it cannot be held out.")
    if len(set(plan.holdout)) < len(plan.holdout):
        raise InputError("A task is named twice, and would count as twice the evidence.")
    return [dataset.task for _, dataset in evolving]
