"""The flags that several commands share. Their values are checked by `Settings`, as a config file's are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from openmle.cli.task_options import source_options

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def options(*flags: tuple[str, str, str]) -> Decorator:
    """Add flags, each given as its name, its value's name (ending in ... if repeatable) and its help."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name, value, help in reversed(flags):
            option = click.option(name, metavar=value.rstrip("."), multiple=value.endswith("..."), help=help)
            command = option(command)
        return command

    return decorate


CAPS = (
    ("--max-tokens", "N", "Prompt and completion tokens. A hard cap on the whole command."),
    ("--max-dollars", "N", "Money. A hard cap on the whole command; it needs the model's prices."),
)
SERVER = (
    ("--base-url", "URL", "The models' OpenAI-compatible server. The key is read from OPENMLE_API_KEY."),
    ("--input-price", "DOLLARS", "For a million prompt tokens."),
    ("--cached-input-price", "DOLLARS", "For a million prompt tokens that the server had cached."),
    ("--output-price", "DOLLARS", "For a million completion tokens."),
)
SANDBOX = (
    ("--sandbox", "auto|docker|local|landlock|none", "What confines the programs."),
    ("--image", "NAME", "Your own image for the docker sandbox."),
    ("--python", "PATH", "Your own Python environment for any sandbox but docker."),
)
budget_options = options(
    ("--budget", "TIME", "Wall-clock time for a run, such as 90s or 12h. With no budget of any kind: 10m."),
    ("--evals", "N", "A budget of nodes, failed ones too."),
    ("--sandbox-budget", "TIME", "A budget of execution time, summed over the workers."),
    *CAPS,
)
_MACHINE = (
    *SANDBOX,
    ("--weights", "NAME...", "A Hugging Face model that programs may load. Repeatable."),
    ("--timeout", "TIME", "The time limit of one execution, such as 5m."),
    ("--memory", "SIZE", "The memory limit of one execution, such as 8GB."),
    ("--cpus-per-run", "N", "Cores for one execution."),
    ("--gpus-per-run", "N", "GPUs for one execution, or 0. By default, free ones where they help."),
)
_DISK = ("--disk", "SIZE", "The limit on the files that one execution writes, such as 20GB.")
machine_options = options(*_MACHINE)
sandbox_options = options(*(flag for flag in _MACHINE if flag[0] != "--timeout"), _DISK)
execution_options = options(
    *_MACHINE,
    _DISK,
    ("--fit-seconds", "TIME", "How long a program is told that its fit should take, while programs compete."),
    ("--folds", "K", "Folds to score on; 1 is one held-out split."),
    ("--seed", "N", "Fixes the split and the search's choices."),
)
cluster_options = options(
    ("--workers", "N", "Executions at once."),
    ("--ray-address", "ADDR", "HOST:PORT of a Ray cluster to run on."),
)
model_options = options(
    ("--model", "NAME...", "Who writes programs: a model's name, or recipes (the default). Repeatable."),
    *SERVER,
    ("--turns", "N", "The most calls of the python tool in a move (default 6); 0 gives single replies."),
    ("--goal", "TEXT", "Your advice to the model, in plain words."),
)
hook_options = options(
    (
        "--on-best",
        "COMMAND",
        "A shell command to run on each new best. It finds OPENMLE_RUN, OPENMLE_SCORE...",
    ),
    ("--on-end", "COMMAND", "A shell command to run when a run ends. Neither is stored for a resume."),
)
data_option = click.option(
    "--data", type=Path, metavar="FOLDER", help="Where the task's files are now, if they were moved."
)
best_only_option = click.option("--best-only", is_flag=True, help="Use only the member with the best score.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _switch(name: str, help: str) -> Decorator:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


_SEARCH: list[Decorator] = [
    source_options,
    budget_options,
    model_options,
    execution_options,
    cluster_options,
    options(
        (
            "--strategy",
            "NAME",
            "evo (default), sample, greedy, self-refine, critic, reflexion, autoreason, or FILE.py:NAME.",
        ),
        ("--in-flight", "N", "Moves under way at once. By default, as many as keep the sandboxes busy."),
        ("--seeds", "N", "Runs for each task, with seeds counting up from --seed."),
        ("--parallel", "N", "Of several runs, how many share the workers at once."),
        ("--priors-file", "FILE", "Start from what worked in other runs: see `openmle priors`."),
        ("--skip-below", "CHANCE", "Do not run an Improve whose stated chance is under this, such as 0.3."),
    ),
    options(("--start-from", "FILE.py...", "Your own solution, to join the population. Repeatable.")),
    click.option("--private", is_flag=True, default=None, help="Send the model no cell of the data."),
    click.option(
        "--proposer",
        "proposers",
        metavar="FILE.py:NAME",
        multiple=True,
        help="Your own proposer. Repeatable.",
    ),
    _switch("crossover", "Combine pairs of programs."),
    _switch("tuning", "Make hyperparameter moves, which cost no tokens."),
    _switch("baselines", "While workers wait for a model, run the recipes' drafts."),
    _switch("early-stop", "Stop candidates that are clearly behind."),
    _switch("priors", "Use the priors in --priors-file."),
    _switch("forecast", "Have each Improve state its chance of beating its parent."),
    click.option("--config", type=Path, metavar="FILE.toml", help="Settings, which the flags override."),
]


def search_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """All the flags of a search, but for --out."""
    for decorate in reversed(_SEARCH):
        command = decorate(command)
    return command
