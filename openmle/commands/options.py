"""The flags that several commands share. Their values are checked by `Settings`, as a config file's are."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def options(*flags: tuple[str, str, str]) -> Decorator:
    """Each flag is its name, its value's name (ending in ... if it may be repeated) and its help."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name, value, help in reversed(flags):
            option = click.option(name, metavar=value.rstrip("."), multiple=value.endswith("..."), help=help)
            command = option(command)
        return command

    return decorate


budget_options = options(
    ("--budget", "TIME", "Wall-clock time for a run, such as 90s or 12h. With no budget of any kind: 10m."),
    ("--evals", "N", "Nodes, failed ones too."),
    ("--sandbox-budget", "TIME", "Execution time, summed over the workers."),
    ("--max-tokens", "N", "Prompt and completion tokens. A hard cap."),
    ("--max-dollars", "N", "Money. A hard cap, which needs the model's prices."),
)
execution_options = options(
    ("--sandbox", "auto|docker|local|none", "What confines the programs."),
    ("--image", "NAME", "Your own image for the docker sandbox."),
    ("--python", "PATH", "Your own Python environment for the local sandbox."),
    ("--weights", "NAME...", "A Hugging Face model that programs may load. Repeatable."),
    ("--timeout", "TIME", "The limit on one execution."),
    ("--memory", "SIZE", "The limit on one execution, such as 8GB."),
    ("--cpus-per-run", "N", "Cores for one execution."),
    ("--gpus-per-run", "N", "GPUs for one execution."),
    ("--folds", "K", "Folds to score on; 1 is one held-out split."),
    ("--seed", "N", "Fixes the split and the search's choices."),
)
cluster_options = options(
    ("--workers", "N", "Executions at once."),
    ("--ray-address", "ADDR", "HOST:PORT of a Ray cluster to run on."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
