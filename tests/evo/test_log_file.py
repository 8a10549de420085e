import asyncio

import pytest

from openmle_evo.log_file import logging_to
from openmle_gym.system.logs import logger, prefixed, reporting


def as_run(folder):
    folder.mkdir(exist_ok=True)
    (folder / "journal.sqlite").touch()


def test_what_was_said_before_the_run_began_and_a_crashs_traceback_are_kept(tmp_path):
    said = []
    with pytest.raises(ZeroDivisionError), reporting(said.append), logging_to(tmp_path / "run"):
        logger.info("100% of a note")
        assert not (tmp_path / "run").exists()
        as_run(tmp_path / "run")
        _ = 1 / 0
    log = (tmp_path / "run/log.txt").read_text()
    assert "100% of a note" in log and "Traceback" in log and "ZeroDivisionError" in log
    assert said == ["100% of a note"]


def test_runs_that_share_an_event_loop_keep_their_lines_apart(tmp_path):
    async def run(name):
        as_run(tmp_path / name)
        with prefixed(name), logging_to(tmp_path / name):
            await asyncio.sleep(0)
            await asyncio.to_thread(logger.info, "from %s", name)

    async def both():
        await asyncio.gather(run("one"), run("two"))

    said = []
    with reporting(said.append):
        asyncio.run(both())
    assert sorted(said) == ["one: from one", "two: from two"]
    assert "two" not in (tmp_path / "one/log.txt").read_text().partition(" ")[2]
