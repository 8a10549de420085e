"""The docs' commands are ones that the program takes, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import pandas as pd
import pytest

from openmle.cli.main import openmle as root
from tests.command import openmle, table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            if re.match(r"(scripts/)?openmle ", line):
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for arguments in commands(page):
        command = root
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        command.make_context(command.name, arguments)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path):
    """As they are written, but for a budget of one node."""
    table(tmp_path)
    train = pd.read_csv(tmp_path / "train.csv").rename(columns={"id": "PassengerId"})
    train.assign(Transported=train.pop("y") > 0)[:250].to_csv(tmp_path / "train.csv", index=False)
    for name in ("test.csv", "new.csv"):
        train[250:].to_csv(tmp_path / name, index=False)
    first, *own_table = commands(ROOT / "README.md")
    (tmp_path / "first").mkdir()
    for folder, arguments in [(tmp_path / "first", first), *((tmp_path, one) for one in own_table)]:
        openmle(*arguments, *(["--evals", 1, "--folds", 1] if arguments[0] == "search" else []), cwd=folder)
    for made in ("first/run/submission.csv", "run/best.py", "run/report.html"):
        assert (tmp_path / made).stat().st_size
    predicted = pd.read_csv(tmp_path / "predictions.csv").Transported
    assert (predicted == (2 * train.a + train.b > 0)[250:].to_numpy()).mean() > 0.8
