import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from openmle.cli.live import watch
from openmle.cli.live_reports import Refresher
from openmle.cli.live_view import LiveView
from openmle.reports.terminal import say
from openmle_evo.events import BatchStarted, RunSnapshot, TrainingStep, WorkersSnapshot, announce
from openmle_evo.journal import Journal
from tests.command import until

GLANCE = RunSnapshot(
    folder=Path("batch/run"),
    task="churn",
    phase="searching",
    ended=False,
    used={"budget": 600, "evals": 12, "sandbox_budget": 80, "max_tokens": 45_000, "max_dollars": 1.5},
    budgets={"budget": 3600, "max_dollars": 10},
    tally={("draft", "ok"): 4, ("improve", "ok"): 3, ("improve", "error"): 5},
    records=((10, -3.0), (500, -2.0)),
    best="node 9 (improve, linear): rmse 2",
    writing={"qwen": 3},
)


def drawn(*news, width=100):
    view, console = LiveView(), Console(width=width, color_system=None)
    for item in news:
        view.hear(item)
    with console.capture() as capture:
        console.print(view.draw())
    return capture.get()


@pytest.mark.slow
def test_a_search_in_a_terminal_is_drawn_and_the_cursor_given_back(searched):
    text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", searched.drawn)
    assert f"{searched.name}: " in text and " of 16, " in text and "worker(s) busy" in text
    assert "node 1 (draft" in text and "\x1b" not in text
    assert searched.drawn.rindex("\x1b[?25h") > searched.drawn.rindex("\x1b[?25l")


@pytest.mark.slow
def test_the_last_lines_say_what_was_found_how_sure_where_and_what_next(searched):
    for words in ("Best ", "95% interval", f"{searched.run}/best.py", f"openmle report {searched.run}"):
        assert words in searched.out
    assert "\x1b" not in searched.out


def test_without_a_terminal_there_are_only_plain_lines(capsys):
    with watch():
        announce(GLANCE)
        say("A line.")
    assert capsys.readouterr() == ("", "A line.\n")


def test_the_view_shows_budgets_the_trend_the_moves_and_the_workers():
    text = drawn(GLANCE, WorkersSnapshot(3, (("churn node 13 (linear), fold 2", time.monotonic()),)))
    for words in (
        "10m00s of 1h00m, 50m00s left",
        "$8.50 left",
        "45,000",
        "▁▁▁████  node 9",
        "none for 1m40s",
    ):
        assert words in text
    for words in ("5 error, 3 ok", "qwen is writing 3", "1 of 3 worker(s)", "node 13 (linear), fold 2"):
        assert words in text


def test_a_batch_counts_its_runs_with_those_of_an_earlier_sitting():
    others = [replace(GLANCE, folder=Path(f"arm/seed{seed}")) for seed in (1, 2)]
    text = drawn(BatchStarted(runs=10, left=6), GLANCE, *others, replace(GLANCE, ended=True))
    assert "5 of 10, about" in text and "arm/seed1: 12 nodes" in text and "batch/run" not in text


def test_training_shows_its_steps_and_figures_even_when_they_diverge():
    text = drawn(*(TrainingStep(n, 50, {"loss": loss}) for n, loss in enumerate([2.0, 1.0, float("nan")], 1)))
    assert "3 of 50" in text and "█▁" in text and "nan, from 2" in text


@pytest.mark.parametrize("width", [30, 80])
def test_hostile_names_stay_text_and_inside_the_terminal(width):
    name = "[/b]\x1b[2J\n" + "長" * 200
    text = drawn(
        replace(GLANCE, task=name, best=name), WorkersSnapshot(500, ((name, 0.0),) * 500), width=width
    )
    assert "[/b]?[2J" in text and "\x1b" not in text
    assert len(text.splitlines()) < 22 and max(map(len, text.splitlines())) <= width


@pytest.mark.parametrize("spent", [False, True])
@pytest.mark.slow
def test_a_long_run_gets_a_report_and_a_last_one_if_time_is_left(searched, tmp_path, spent):
    run = shutil.copytree(searched.run, tmp_path / "run", ignore=shutil.ignore_patterns("*.html"))
    glance = replace(GLANCE, folder=run, budgets={"budget": 600 if spent else 3600})
    with Refresher(every=0) as refresher, Journal.drive(run) as journal:
        journal.set(state="running")
        refresher.hear(glance)
        until((run / "report.html").exists, 300)
        assert "A snapshot" in (run / "report.html").read_text()
        journal.set(state="finished")
        refresher.hear(replace(glance, ended=True))
    assert ("A snapshot" in (run / "report.html").read_text()) == spent


@pytest.mark.slow
def test_a_short_run_gets_no_report(searched, tmp_path):
    run = shutil.copytree(searched.run, tmp_path / "run", ignore=shutil.ignore_patterns("*.html"))
    with Refresher() as refresher:
        refresher.hear(replace(GLANCE, folder=run, budgets={}))
    assert not (run / "report.html").exists()
