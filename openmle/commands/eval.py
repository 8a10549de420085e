import os
import tokenize
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from openmle.commands.options import execution_options, json_option
from openmle.commands.source import source, source_options
from openmle.terminal import answer, answer_json, say
from openmle_gym.errors import InputError


@click.command("eval")
@click.argument("task")
@click.option("--program", type=Path, required=True, metavar="FILE", help="The Python script to judge.")
@source_options
@execution_options
@json_option
def evaluate(task: str, program: Path, as_json: bool, **flags: Any) -> None:
    """Judge one program as a search would.

    \b
    Example:
      openmle eval train.csv --target price --program run/best.py --json
    """
    import psutil

    from openmle.config import settings
    from openmle_evo import sizing
    from openmle_evo.shape import divide
    from openmle_gym.evaluator import Evaluator
    from openmle_gym.load import load
    from openmle_gym.sandbox.base import Limits
    from openmle_gym.sandbox.choose import open_sandbox, prepare
    from openmle_gym.sandbox.cores import claim
    from openmle_gym.sandbox.weights import for_task
    from openmle_gym.splits import plan
    from openmle_gym.trial import judge

    described = source(task, flags)
    chosen = settings(flags | {"workers": 1})
    try:
        with tokenize.open(program) as file:
            code = file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"Cannot read {program}: {getattr(error, 'strerror', error)}.") from error
    dataset = load(described)
    folds = plan(dataset, chosen.folds or sizing.folds(dataset.task, None), chosen.seed)
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(chosen.gpus_per_run)))).split(",")
    shape = divide(chosen, [(os.cpu_count() or 1, len(gpus), psutil.virtual_memory().total)])
    cores = claim(shape.cores)
    for note in dataset.notes:
        say(note)
    confinement = prepare(chosen.confinement(for_task(dataset.task), dataset.hidden), trusted=False, say=say)
    limits = Limits(seconds=chosen.timeout or sizing.LONGEST_UNBUDGETED, memory=shape.memory)
    with closing(open_sandbox(confinement, sorted(cores), gpus[: shape.gpus])) as sandbox:
        verdict = judge(Evaluator(sandbox), dataset, folds, code, limits)

    if as_json:
        answer_json({name: getattr(verdict, name) for name in ("status", "score", "log", "seconds")})
    else:
        score = "" if verdict.score is None else f": {dataset.task.metric} {verdict.score:.5g}"
        answer(f"{verdict.log}\n{verdict.status}{score} ({verdict.seconds:.1f} s)".lstrip())
