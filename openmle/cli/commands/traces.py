import json
from pathlib import Path
from typing import Any, Literal

import click

from openmle.cli.options import Decorator, cluster_options, execution_options, options
from openmle.reports.terminal import answer
from openmle_gym.errors import InputError
from openmle_gym.system import atomic


def switches(*flags: tuple[str, str]) -> Decorator:
    """--NAME and --no-NAME. One that is not given is None, so that the settings' default holds."""

    def decorate(command: Any) -> Any:
        for name, help in reversed(flags):
            command = click.option(f"--{name}/--no-{name}", default=None, help=help)(command)
        return command

    return decorate


def trace_options(command: Any) -> Any:
    command = switches(
        ("reasoning", "Keep a teacher's reasoning. Dropped by default."),
        ("tool-turns", "Keep a teacher's tool calls and their results. On by default."),
        ("nudges", "Keep the hyperparameter move's random changes. Dropped by default."),
        ("inject", "Where Debug examples are too few, break working programs and run them. On by default."),
    )(cluster_options(execution_options(command)))
    return options(
        ("--exclude", "TASK...", "A task kept for evaluation, or a run on it. Repeatable."),
        ("--min-skill", "SKILL", "The least skill of a program to learn from: 0.01 by default; -1 for any."),
        ("--validation", "SHARE", "Of the tasks, those held out to measure the loss on: 0.1 by default."),
    )(command)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, required=True, metavar="FILE.jsonl", help="Where the examples go.")
@click.option("--prompts", default="full", metavar="full|compact|DIR", help="Compact suits small models.")
@click.option(
    "--format",
    type=click.Choice(["sft", "pairs", "all"]),
    default="sft",
    help="The good moves (the default), each beside a worse one for DPO, or every move.",
)
@trace_options
def traces(
    runs: tuple[Path, ...],
    out: Path,
    prompts: str,
    format: Literal["sft", "pairs", "all"],
    exclude: tuple[str, ...],
    **flags: Any,
) -> None:
    """Turn runs into prompts and replies to train on.

    \b
    Example:
      openmle traces runs --exclude titanic --out traces.jsonl
    """
    from openmle_evo.llm.profile import named
    from openmle_gym.system.config import read
    from openmle_rl.data.traces import Traces
    from openmle_rl.settings import TraceSettings
    from openmle_rl.tasks import sketches

    if out.is_dir() or not out.parent.is_dir() or (out.exists() and out.suffix not in (".jsonl", ".json")):
        raise InputError(f"Cannot write traces to {out}: --out takes a .jsonl file in a folder that exists.")
    templates, settings = named(prompts).templates, read(TraceSettings, flags)
    found = Traces.gather(runs, sketches(exclude), settings, format)
    rows = found.examples(templates)
    origin = prompts if prompts in ("full", "compact") else str(Path(prompts).absolute())
    atomic.write(out, "".join(f"{json.dumps(row | {'prompts': origin})}\n" for row in rows).encode())
    answer(found.account())
