"""`openmle task`: list, check and write tasks."""

from pathlib import Path
from typing import Any

import click

from openmle.cli.options import CAPS, SANDBOX, SERVER
from openmle.cli.options import options as flags
from openmle.cli.task_options import source, source_options


@click.group()
def task() -> None:
    """List, check and write tasks.

    \b
    Example:
      openmle task check train.csv --target price
    """


@task.command("list")
def list_tasks() -> None:
    """Show the built-in tasks, and whose data they use.

    \b
    Example:
      openmle task list
    """
    from openmle_gym.loading.importers import builtin

    width = max(map(len, builtin.names())) + 2
    for definition in map(builtin.task_config, builtin.names()):
        click.echo(f"{definition.name:{width}}{definition.description.splitlines()[0]}")
        click.echo(f"{'':{width}}Scored by {definition.metric}. Data: {definition.credit}.")


@task.command()
@click.argument("name", metavar="TASK")
@source_options
def check(name: str, **options: Any) -> None:
    """Show how a task is read, and check it for faults. Exits with 1 if it has any.

    \b
    Example:
      openmle task check train.csv --target Survived --test test.csv
    """
    from collections import Counter

    from openmle_gym.evaluation.task_check import check
    from openmle_gym.loading.load import load
    from openmle_gym.tables.column_names import listing

    dataset = load(source(name, options))
    read = dataset.task
    types = Counter(column.type for column in read.columns)
    classes = f" ({listing(read.classes)})" if read.classes else ""
    click.echo(
        f"{read.name}: {read.kind}, predicting {listing(read.targets)}{classes}, scored by {read.metric}"
    )
    click.echo(f"{read.rows:,} labelled rows and {read.test_rows:,} test rows")
    click.echo("Columns: " + ", ".join(f"{count:,} {kind}" for kind, count in types.most_common()))
    for note in dataset.notes:
        click.echo(note)
    findings = check(dataset)
    for finding in findings:
        click.echo(f"{'ok  ' if finding.holds else 'FAIL'}  {finding.claim}: {finding.detail}")
    if not all(finding.holds for finding in findings):
        raise SystemExit(1)


@task.command()
@click.argument("name", metavar="TASK")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new folder.")
@source_options
def new(name: str, out: Path, **options: Any) -> None:
    """Write a task as a folder with a task.toml, to edit and share.

    \b
    Example:
      openmle task new sales.xlsx --target revenue --time month --out sales
    """
    from openmle_gym.loading.scaffold import scaffold

    scaffold(source(name, options), out)
    click.echo(f"Wrote {out / 'task.toml'}. Next: openmle task check {out}")


@task.command()
@click.argument("folder", type=Path)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new folder.")
@flags(
    ("--model", "NAME...", "The model that reads the download. Its server must take tool calls."),
    *SERVER,
    ("--goal", "TEXT", "What is to be predicted, or other advice, in plain words."),
    ("--turns", "N", "The most calls of the python tool before each attempt (default 12)."),
    *CAPS,
    *SANDBOX,
    ("--timeout", "TIME", "The time limit of the script that writes the task (default 30m)."),
    ("--memory", "SIZE", "The memory limit of the model's code, such as 8GB."),
    ("--disk", "SIZE", "The limit on the files that it writes, such as 20GB."),
)
@click.option("--config", type=Path, metavar="FILE.toml", help="Settings, which the flags override.")
def build(folder: Path, out: Path, config: Path | None, **options: Any) -> None:
    """Have a model turn a raw download into a task. Its provider can see any of the download.

    \b
    Example:
      openmle task build download --model NAME --base-url http://localhost:8000/v1 --out my-task
    """
    from openmle.api.flags import settings
    from openmle_evo.task_builder import builder

    builder.build(folder, out, settings(options, config))
    click.echo(
        f"Wrote {out / 'task.toml'}, which passes its check. Read it and {builder.SCRIPT} before you search."
    )


@task.command()
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new folder.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Stop at so many tasks.")
def corpus(out: Path, limit: int | None) -> None:
    """Write hundreds of tasks on real tables, in DIR/train and DIR/held-out, to train a model on.

    \b
    Example:
      openmle task corpus --out corpus
    """
    from openmle_rl.data.corpus import build, tables

    click.echo(build(out, tables(), limit))
