from pathlib import Path
from typing import Any

import click

from openmle.cli.options import json_option, options
from openmle.reports.terminal import answer, answer_json


@click.command()
@options(
    ("--model", "NAME...", "A model to look for on the server. Repeatable."),
    ("--base-url", "URL", "The model server to check. With none named, none is contacted."),
    ("--ray-address", "ADDR", "The Ray cluster to check, in place of a private one."),
    ("--sandbox", "auto|docker|local", "The sandbox that must work. By default, either will do."),
    ("--image", "NAME", "Your own image for the docker sandbox."),
    ("--python", "PATH", "Your own Python environment for the local sandbox."),
    ("--gpus-per-run", "N", "The GPUs that an execution must get."),
)
@click.option(
    "--config", type=Path, metavar="FILE.toml", help="A search's settings, which the flags override."
)
@json_option
def doctor(config: Path | None, as_json: bool, **flags: Any) -> int:
    """Check the sandboxes, GPUs, Ray and the model server, and say how to fix each.

    Exits with 1 if a search with these settings could not start.

    \b
    Examples:
      openmle doctor
      openmle doctor --model NAME --base-url http://localhost:8000/v1
    """
    from openmle.api.flags import settings
    from openmle.cli.doctor import diagnose

    server = None if flags["model"] or config else flags.pop("base_url")
    findings = []
    for finding in diagnose(settings(flags, config), server):
        findings.append(finding)
        if not as_json:
            answer(f"{finding.state:6}{finding.subject:16}{finding.detail}")
            if finding.cure:
                answer(f"{'':22}{finding.cure}")
    if as_json:
        answer_json([finding.model_dump() for finding in findings])
    return int(any(finding.state == "FAIL" for finding in findings))
