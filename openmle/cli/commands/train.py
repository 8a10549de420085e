import os
import signal
import threading
from pathlib import Path
from typing import Any

import click

from openmle.cli.commands.traces import switches, trace_options
from openmle.cli.live import watch
from openmle.cli.options import cluster_options, execution_options, json_option, options
from openmle.cli.task_options import source, source_options
from openmle.reports.terminal import answer, answer_json, table

STOP_SECONDS = 10
"""After SIGTERM, how long a command may take to clear up."""

config_option = click.option(
    "--config", type=Path, metavar="FILE.toml", help="Settings, which the flags override."
)
out_option = click.option(
    "--out", type=Path, required=True, metavar="DIR", help="Given again, it is resumed."
)
rows_option = options(("--rows", "N", "The most rows that a fold trains on: 5000 by default."))
cap_options = options(
    ("--max-tokens", "N", "Prompt and completion tokens. A hard cap on the whole command."),
    ("--max-dollars", "N", "Money. A hard cap on the whole command, which needs the served models' prices."),
)
training_options = options(
    ("--model", "NAME_OR_DIR", "The Hugging Face model to start from."),
    ("--steps", "N", "Optimiser steps."),
    ("--prompts", "full|compact|DIR", "By default, those that the model was trained on, or that fit it."),
    ("--lora", "RANK", "16 by default; 0 trains all the weights."),
    ("--learning-rate", "RATE", "The peak learning rate."),
    ("--save-every", "N", "Steps between checkpoints."),
    ("--report-to", "NAME...", "tensorboard (the default), wandb or none. Repeatable."),
)


@click.group()
def train() -> None:
    """Train a model to make a search's moves. Needs the rl extra.

    \b
    Example:
      openmle train sft runs --model HuggingFaceTB/SmolLM2-135M-Instruct --out sft
    """
    before = signal.signal(signal.SIGTERM, _stop)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))


def _stop(*_: object) -> None:
    """Interrupt, but wait only so long for a thread that is loading a model or reading long prompts.

    Checkpoints and journals are made to survive that, and the workers end with their owner.
    """
    deadline = threading.Timer(STOP_SECONDS, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    signal.raise_signal(signal.SIGINT)


@train.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@out_option
@training_options
@options(
    ("--batch", "N", "Examples in a step, on each device."),
    ("--max-length", "TOKENS", "Leave out longer examples. None is ever cut."),
    ("--probe", "N", "Moves to sample and run, halfway and at the end: 16 by default."),
)
@trace_options
@config_option
def sft(
    runs: tuple[Path, ...], out: Path, exclude: tuple[str, ...], config: Path | None, **flags: Any
) -> None:
    """Fine-tune on the good moves of runs, or on files made by `openmle traces`.

    \b
    Example:
      openmle train sft runs --model HuggingFaceTB/SmolLM2-135M-Instruct --out sft
    """
    from openmle.api import training

    with watch():
        training.train("sft", runs, out=out, exclude=exclude, config=config, **flags)


@train.command()
@click.argument("tasks", metavar="RUN...", nargs=-1, required=True)
@out_option
@training_options
@options(
    ("--group", "N", "Rollouts of each move: 16 by default."),
    ("--moves", "N", "Moves in a step."),
    ("--dev", "TASK...", "A held-out task, or runs on it, to choose the best checkpoint. Repeatable."),
    ("--dev-moves", "N", "Moves in each evaluation on them: 64 by default."),
    ("--exclude", "TASK...", "A task kept for evaluation, or a run on it. Repeatable."),
)
@switches(
    ("adaptive-bounds", "Place a score among the task's best so far, rather than by its skill."),
    ("gain-bonus", "Reward a gain over the parent."),
    ("entropic", "Favour a group's best rollouts, rather than standardise its rewards."),
    ("sequence-ratio", "One importance ratio for each reply, rather than for each token."),
)
@rows_option
@execution_options
@cluster_options
@config_option
def grpo(
    tasks: tuple[str, ...], out: Path, exclude: tuple[str, ...], config: Path | None, **flags: Any
) -> None:
    """Reinforce the moves whose programs score well. A RUN may also be a task, or a corpus's part.

    \b
    Example:
      openmle train grpo runs --model sft --out grpo --steps 100
    """
    from openmle.api import training

    with watch():
        training.train("grpo", tasks, out=out, exclude=exclude, config=config, **flags)


@train.command("eval")
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@options(
    (
        "--model",
        "NAME...",
        "A folder, local:NAME, or a name on --base-url. Each is compared with the one before.",
    ),
    ("--base-url", "URL", "The server of the models that are not local."),
    ("--drafts", "N", "Drafts for each task and model: 16 by default."),
    ("--moves", "N", "Moves of each other operator: 4 by default."),
    ("--input-price", "DOLLARS", "For a million prompt tokens on --base-url."),
    ("--output-price", "DOLLARS", "For a million completion tokens."),
)
@cap_options
@click.option("--development", is_flag=True, default=None, hidden=True)
@rows_option
@source_options
@execution_options
@cluster_options
@config_option
@json_option
def evaluate(tasks: tuple[str, ...], config: Path | None, as_json: bool, **flags: Any) -> None:
    """Compare models, operator by operator, on tasks that they were not trained on. A TASK may be a run.

    \b
    Example:
      openmle train eval titanic wells penguins --model sft --model grpo
    """
    from openmle_gym.system.config import read
    from openmle_rl.evaluation.compare import evaluate_models, summarise
    from openmle_rl.settings import EvalSettings
    from openmle_rl.tasks import load_tasks

    described = source(tasks[0], flags)
    settings = read(EvalSettings, flags, config)
    found = load_tasks(
        type(described).model_validate(described.model_dump() | {"task": task}) for task in tasks
    )
    with watch():
        report = summarise(evaluate_models(found, settings))
    if as_json:
        answer_json(report)
    else:
        answer(comparison(report))


@train.command()
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option("--dev", metavar="TASK", multiple=True, required=True, help="Decides on promotion. Repeatable.")
@out_option
@options(
    ("--model", "NAME_OR_DIR", "The Hugging Face model to start from."),
    ("--teacher", "NAME...", "Searches beside it: recipes (the default), primer or a model. Repeatable."),
    ("--rounds", "N", "3 by default."),
    ("--evals", "N", "Nodes in each search: 40 by default."),
    ("--seed", "N", "The first round's seed."),
)
@cap_options
@config_option
def cycle(tasks: tuple[str, ...], dev: tuple[str, ...], out: Path, config: Path | None, **flags: Any) -> None:
    """Search, SFT, GRPO and evaluate, round after round. DIR/best is the last model that was promoted.

    \b
    Example:
      openmle train cycle tasks/* --dev wells --dev glass --model NAME --rounds 3 --out cycle
    """
    from openmle_gym.system.config import read
    from openmle_rl.cycle import Cycle
    from openmle_rl.settings import CycleSettings

    answer(Cycle(read(CycleSettings, flags, config), tasks, dev, out).run())


def comparison(report: dict[str, Any]) -> str:
    """Format `train eval`'s report as a table."""
    forms = {"valid": ".0%", "beats_parent": ".0%", "skill": ".3f", "tokens": ".0f"}
    lines: list[list[object]] = [["operator", "model", "moves", *forms]]
    for row in report["operators"]:
        cells = []
        for measure, form in forms.items():
            cell = "" if row[measure] is None else format(row[measure], form)
            if (effect := row["effects"].get(measure)) and effect["low"] is not None:
                cell += f" [{effect['low']:+{form}}, {effect['high']:+{form}}]"
            cells.append(cell)
        lines.append([row["operator"], row["model"], row["moves"], *cells])
    return f"{table(lines)}\nBrackets: the 95% paired interval of the change from the model above."
