"""Tunings in which no search runs."""

from openmle_evo.experiments.harness_tuning import harness
from openmle_evo.experiments.harness_tuning.record import HarnessScore, TuningPlan, TuningRecord
from openmle_evo.experiments.harness_tuning.screen import EditRequest
from openmle_evo.settings.search import Settings
from openmle_gym.task import Column
from tests.evo.nodes import TASK

COLUMNS = tuple(
    Column(name=name, type="number", distinct=9, missing=0) for name in ("Room_Service", "model", "7")
)
TASKS = [TASK.model_copy(update={"name": "voyage", "columns": COLUMNS, "classes": ("Europa", "1")})]
MODEL = {"models": [{"name": "scripted"}], "recipes": False}


def score(skill, cost=100.0):
    return HarnessScore(skills=(skill,), costs=(cost,))


def ledger(repeats=(89.9, 90.1), settings=MODEL, **plan):
    """By default the start scores 90.0, with a tolerance of 0.4."""
    settings = Settings(**settings)
    return TuningRecord(
        plan=TuningPlan(evolve=(), holdout=(), settings=settings, **plan),
        start=harness.starting(settings),
        repeats=tuple(one if isinstance(one, HarnessScore) else score(one) for one in repeats),
    )


def edit_request(round=1, **options):
    return EditRequest(ledger(**options), TASKS, round, "a")
