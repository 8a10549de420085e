"""The `python` tool in whole commands: what its code can reach, and a kill between turns."""

import ast
import threading

import numpy as np
import pandas as pd

from openmle_evo.journal import Journal
from openmle_evo.storage.reopening import stored_plan
from tests.command import Started, model, openmle, predicting, show, table, until
from tests.gym.sandbox.test_staged import EVERYTHING
from tests.scripted import Scripted, program, python

KEY = "sk-kept-on-the-host"
STAGED = """
def prepare_x(rows):
    return rows[["a", "b"]].to_numpy()

def fit(rows, features, seconds):
    return [2, 1]

def predict(model, rows, features):
    return features["x"] @ model
"""


def test_tool_code_finds_only_the_first_folds_training_rows_and_leaves_nothing(tmp_path):
    task, run = table(tmp_path), tmp_path / "run"
    frame = pd.read_csv(tmp_path / "train.csv")

    def seeking(column):
        """The numbers are sent in a form that is not the one looked for."""
        return f"""{EVERYTHING}
import struct
found, values = everything(), map(float.fromhex, {[value.hex() for value in frame[column]]})
[n for n, value in enumerate(values) if repr(value)[:14].encode() in found or struct.pack("d", value) in found]
"""

    def script(request):
        if request.number == 0:
            return program(STAGED)
        if request.results:
            return program(predicting("test.a", f"{EVERYTHING}assert b'left' * 9 not in everything()"))
        return python(
            seeking("y"),
            seeking("a"),
            f"{EVERYTHING}{KEY[::-1]!r}[::-1].encode() in everything(), load_training()[1]['x'].shape",
            f"import socket\nsocket.create_connection(('127.0.0.1', {server.server_port}))",
            f"open({str(tmp_path / 'train.csv')!r})",
            "for top in ('.', '/sandbox', '/tmp', '/dev/shm', 'input'): open(top + '/a', 'w').write('left' * 9)",
        )

    with Scripted(script, key=KEY) as server:
        (tmp_path / "one.toml").write_text("drafts = 1\nfresh_drafts = 0")
        options = ["--evals", 2, "--workers", 1, "--folds", 3, "--config", tmp_path / "one.toml"]
        openmle("search", *task, *model(server), *options, "--out", run, env={"OPENMLE_API_KEY": KEY})
    labels, features, key, network, original, written = server.requests[2].results
    with Journal.read(run) as journal:
        training = list(np.sort(stored_plan(journal).folds[0].train))
    assert ast.literal_eval(labels) == ast.literal_eval(features) == training
    assert ast.literal_eval(key) == (False, (len(training), 2))
    assert "Error" in network and "FileNotFoundError" in original and "Read-only" in written
    summary = show(run)
    assert summary["nodes"][1]["status"] in ("ok", "stopped") and summary["time"]["tools"] > 0
    assert "create_connection" in openmle("show", run, "--node", 2).out


def test_a_kill_between_turns_costs_no_reply_no_tool_call_and_no_file(tmp_path):
    killed, run = threading.Event(), tmp_path / "run"

    def script(request):
        if not request.results:
            return python("import os\nprint(secret := os.urandom(8).hex())\nopen('note', 'w').write(secret)")
        killed.wait()
        return (
            python("print(open('note').read())")
            if len(request.results) == 1
            else program(predicting("test.a"))
        )

    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--evals", 1, "--workers", 1, "--folds", 1]
        with Started("search", *arguments, "--out", run) as search:
            until(lambda: len(server.requests) == 2)
            search.family()
            search.kill()
            until(lambda: all(p.status() == "zombie" for p in search.family()))
        killed.set()
        openmle("resume", run)
    _, unanswered, again, last = server.requests
    assert again.body == unanswered.body
    first, second = last.results
    assert first.split()[0] == second.split()[0]
    assert [node["status"] for node in show(run)["nodes"]] == ["ok"]
