"""Design an ablation as a batch: every arm on every task and seed, and the contrasts between arms."""

from collections.abc import Mapping, Sequence

from openmle_evo.settings.search import Budgets, Settings
from openmle_evo.storage.batch import SHARED, Batch, Contrast, RunSpec, folder_name
from openmle_evo.workers.resources import MOST_BY_DEFAULT
from openmle_gym.errors import InputError
from openmle_gym.sandbox.cores import allotted
from openmle_gym.source import Source

SEEDS = 5
EVALS = 50
CALLS_A_WORKER = 4


def design(
    sources: Sequence[Source], arms: Mapping[str, Settings], contrasts: Mapping[str, Contrast] | None = None
) -> Batch:
    """Make the batch for these arms. Unless `contrasts` says otherwise, each is compared with the first."""
    control, *others = arms
    if len({folder_name(name).casefold() for name in arms}) < len(arms):
        raise InputError(f"The arms need names that differ in their letters or digits: {', '.join(arms)}.")
    refuse_repeats(sources)
    for name in (*SHARED, "folds"):
        if any(getattr(arms[other], name) != getattr(arms[control], name) for other in others):
            raise InputError(f"All arms share {name}, so that they can be paired; give it once, as a flag.")
    shared = _with_defaults(arms[control], any(arm.models for arm in arms.values()))
    orders = [
        RunSpec(folder=f"{folder_name(arm)}/{spec.folder}", source=spec.source, seed=spec.seed, arm=arm)
        # A pair's cells run side by side, so that a change in the machine's load falls on all arms alike.
        for spec in Batch.many(sources, shared).orders
        for arm in arms
    ]
    return Batch(
        settings=shared,
        orders=tuple(orders),
        arms={name: _for_a_cell(arm, shared) for name, arm in arms.items()},
        contrasts=dict(contrasts or {f"{name} vs {control}": against(name, control) for name in others}),
    ).sharing()


def refuse_repeats(sources: Sequence[Source]) -> None:
    if len(set(sources)) < len(sources):
        raise InputError("A task is named twice, and would count as twice the evidence.")


def against(treated: str, control: str) -> Contrast:
    return {treated: 1, control: -1}


def _with_defaults(settings: Settings, has_models: bool) -> Settings:
    defaults = {"seeds": SEEDS}
    if not any(getattr(settings, name) for name in Budgets.model_fields):
        settings = settings.model_copy(update={"evals": EVALS})
    if not settings.timed:  # Each cell makes one move at a time, so it takes many to keep the workers busy.
        workers = settings.workers or min(len(allotted()), MOST_BY_DEFAULT)
        defaults["parallel"] = workers * CALLS_A_WORKER if has_models else workers + 1
    return settings.model_copy(
        update={n: v for n, v in defaults.items() if n not in settings.model_fields_set}
    )


def _for_a_cell(arm: Settings, shared: Settings) -> Settings:
    """Set a cell's defaults: one move at a time, and no refit.

    No choice then depends on which program finished first, so a cell repeats exactly. No outcome comes from
    the refit, so it is not paid for.
    """
    defaults = {"refit": False, "in_flight": None if shared.timed else 1}
    chosen = {name: getattr(arm, name) for name in defaults.keys() & arm.model_fields_set}
    return arm.model_copy(update=defaults | chosen | {"history": True})
