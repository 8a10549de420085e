from pathlib import Path
from typing import Any

import click

from openmle.cli.options import execution_options, json_option
from openmle.cli.task_options import source_options
from openmle.reports.terminal import answer, answer_json
from openmle_gym.system.digits import score_text


@click.command("eval")
@click.argument("task")
@click.option("--program", type=Path, required=True, metavar="FILE", help="The Python script to score.")
@source_options
@execution_options
@json_option
def evaluate(task: str, program: Path, as_json: bool, **flags: Any) -> None:
    """Run one program in a sandbox and score it, as a search would.

    \b
    Example:
      openmle eval train.csv --target price --program run/best.py --json
    """
    from openmle.api import evaluation

    result = evaluation.evaluate(task, program, **flags)
    if as_json:
        answer_json({name: getattr(result, name) for name in ("status", "score", "log", "seconds")})
    else:
        score = "" if result.score is None else f": {result.metric} {score_text(result.score)}"
        answer(f"{result.log}\n{result.status}{score} ({result.seconds:.1f} s)".lstrip())
