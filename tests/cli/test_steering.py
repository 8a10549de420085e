"""Steering a live search with the real commands."""

import json

import pytest

from tests.command import Started, model, openmle, predicting, show, table, until
from tests.scripted import Scripted, program

PATIENT = "from openmle.api import steering; steering._taken.__defaults__ = (300,)"
STAGED = """\
def fit(rows, features, seconds):
    print("fitted on", len(rows), "rows from", rows["id"].min())
    return 2

def predict(model, rows, features):
    return model * rows["a"] + rows["b"]
"""


@pytest.mark.slow
def test_a_live_search_is_advised_given_a_program_stopped_and_resumed_with_another_model(tmp_path):
    run, seen = tmp_path / "run", tmp_path / "seen"
    (tmp_path / "mine.py").write_text(STAGED)
    hook = f'echo "$OPENMLE_EVENT $OPENMLE_NODE" >> {seen}'

    def reply(request):
        return program(predicting(f"test.a + {request.number}"))

    with Scripted(reply, delay=0.5, models=("scripted", "other")) as server:
        flags = [*model(server), "--budget", "1h", "--workers", 1, "--folds", 2, "--in-flight", 1]
        with Started(
            "search", *table(tmp_path), *flags, "--out", run, "--on-best", hook, "--on-end", hook
        ) as live:
            until(seen.exists)
            with Started("logs", run, "--follow") as following:
                assert "Later moves see" in openmle("tell", run, "Column b matters.", before=PATIENT).out
                mine = json.loads(openmle("add", run, tmp_path / "mine.py", "--wait", "--json").out)
                assert (mine["status"], mine["best"], len(mine["fold_scores"])) == ("ok", True, 2)
                assert "has ended" in openmle("stop", run, "--wait").out
                assert live.finish().returncode == 0 and "the user stopped it" in live.out
                assert "The user added mine.py" in following.finish().out
        assert show(run)["result"]["members"][str(mine["id"])] > 0.9
        assert openmle("logs", run, "--node", mine["id"]).out.count("fitted on") >= 2
        events = seen.read_text()
        assert events.endswith(f"best {mine['id']}\nend {mine['id']}\n")

        evals = len(show(run)["nodes"]) + 2
        resumed = openmle("resume", run, "--model", "other", "--goal", "Be brief.", "--evals", evals)
    last = server.requests[-1]
    assert last.body["model"] == "other" and "Be brief." in last.prompt and "Column b matters." in last.prompt
    assert seen.read_text() == events and "give --on-best or --on-end again" in resumed.err
