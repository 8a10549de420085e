from pathlib import Path
from typing import Any

import click

from openmle.cli.options import execution_options, json_option
from openmle.cli.task_options import source_options
from openmle.reports.terminal import answer, answer_json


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
    from openmle.api import calls

    verdict = calls.evaluate(task, program, **flags)
    if as_json:
        answer_json({name: getattr(verdict, name) for name in ("status", "score", "log", "seconds")})
    else:
        score = "" if verdict.score is None else f": {verdict.metric} {verdict.score:.5g}"
        answer(f"{verdict.log}\n{verdict.status}{score} ({verdict.seconds:.1f} s)".lstrip())
