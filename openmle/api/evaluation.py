"""The public function that scores one program."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from openmle.api.arguments import described
from openmle.api.flags import settings
from openmle.api.options import EvaluateOptions, Place
from openmle.reports import terminal
from openmle_evo.settings.search import Script
from openmle_gym.errors import InputError
from openmle_gym.sandbox.base import Limits, Status
from openmle_gym.system.keywords import keywords
from openmle_gym.system.logs import Say, logger, reporting
from openmle_gym.tables.frames import Table


@dataclass(frozen=True)
class Evaluation:
    """One program's result. `score` is in the metric's own units, and None unless `status` is "ok"."""

    status: Status
    metric: str
    score: float | None
    log: str
    seconds: float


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
