"""On Ctrl-C, say how to resume."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from openmle.reports.terminal import say


@contextmanager
def resumable(out: Path) -> Iterator[None]:
    from openmle_evo.output_folder import kind_of

    try:
        yield
    except KeyboardInterrupt:
        advice = f" To carry on: openmle resume {shlex.quote(str(out))}" if kind_of(out) else ""
        say(f"Stopped.{advice}")
        raise click.exceptions.Exit(1) from None
