"""Whole searches under conditions that could spoil a score or lose a run."""

import shutil
import subprocess

import numpy as np
import pandas as pd

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Settings
from openmle_gym.source import Source
from tests.command import OPENMLE, model, openmle, predicting, show, table
from tests.evo.nodes import TASK, node
from tests.scripted import Scripted, program

NOISE = """\
import csv, random
with open("input/test.csv") as rows, open("submission.csv", "w") as out:
    out.write("id,y\\n")
    for row in csv.DictReader(rows):
        out.write(f"{{row['id']}},{{random.Random(row['a'] + '{}').random()}}\\n")
"""


def test_on_shuffled_labels_the_search_flatters_itself_but_the_estimate_stays_at_chance(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(2000), "a": rng.random(2000), "y": rng.permutation(2000) % 2})
    frame.to_csv(tmp_path / "t.csv", index=False)
    with Scripted(lambda request: program(NOISE.format(request.number))) as server:
        task = [tmp_path / "t.csv", "--target", "y", "--id", "id", "--metric", "auc", "--folds", 1]
        openmle("search", *task, *model(server), "--evals", 300, "--workers", 1, "--out", tmp_path / "run")
    result = show(tmp_path / "run")["result"]
    assert result["score"] > 0.6
    assert result["interval"][0] < 0.5 < result["interval"][1] < result["score"]


def test_a_heavy_task_finds_a_typo_on_a_small_sample(tmp_path):
    rows = 120_000
    text = [f"the note on row {row} runs to quite a few words" for row in range(rows)]
    pd.DataFrame({"id": range(rows), "note": text, "y": np.arange(rows) % 97 / 7}).to_csv(
        tmp_path / "t.csv", index=False
    )
    with Scripted(lambda _: program(predicting("test.typo", "print('rows:', len(train))"))) as server:
        task = [tmp_path / "t.csv", "--target", "y", "--id", "id", "--metric", "rmse"]
        openmle(
            "search", *task, *model(server), "--evals", 1, "--workers", 1, "--out", tmp_path / "run", expect=1
        )
    assert show(tmp_path / "run")["state"] == "failed"
    assert "rows: 500\n" in openmle("show", tmp_path / "run", "--node", 1).out


def test_a_run_that_fills_its_disk_resumes_elsewhere(tmp_path):
    (small := tmp_path / "small").mkdir()
    with Scripted(lambda request: program(predicting(f"test.a * {request.number}"))) as server:
        arguments = ["search", *table(tmp_path), *model(server), "--evals", 500, "--folds", 1, "--workers", 1]
        script = f'mount -t tmpfs -o size=600k none {small}; "$@"; code=$?; cp -a {small}/run {tmp_path}; exit $code'
        command = [
            "unshare",
            "-rm",
            "sh",
            "-c",
            script,
            "-",
            *OPENMLE,
            *map(str, arguments),
            "--out",
            small / "run",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        assert "full" in done.stderr or "No space" in done.stderr
        before = show(tmp_path / "run")
        assert before["state"] == "interrupted" and before["nodes"]
        openmle("resume", tmp_path / "run", "--evals", len(before["nodes"]) + 2)
    after = show(tmp_path / "run")
    assert (after["state"], after["nodes"][:-2]) == ("finished", before["nodes"])


def test_on_a_network_file_system_each_commit_is_in_the_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(output_folder, "on_network", lambda _: True)
    Journal.create(tmp_path / "run", Source(task="toy"), Settings(), TASK, "fingerprint")
    (tmp_path / "copy").mkdir()
    with Journal.drive(tmp_path / "run") as journal:
        journal.add_node(node(1), "code", "log", b"", [])
        shutil.copy(tmp_path / "run/journal.sqlite", tmp_path / "copy")
    with Journal.read(tmp_path / "copy") as journal:
        assert (list(journal.nodes()), journal.state) == ([node(1)], "interrupted")
