"""In a rented container: no capability, no engine and no new namespace."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.command import OPENMLE, predicting, show, table
from tests.gym.sandbox.boxes import ROOT, processes_with
from tests.gym.sandbox.test_landlock import bare
from tests.scripted import Scripted, program, python

AS_RENTED = ROOT / "scripts/as-rented"
KEY = "sk-kept-from-programs"
SPY = """
import os
def read(path):
    try:
        return open(path, "rb").read()
    except (PermissionError, FileNotFoundError):
        return None
assert all(map(os.path.exists, {lasting})) and read("input/train.csv")
assert [path for path in {lasting} + {passing} if read(path) is not None] == []
assert not any(value.startswith("sk-") for value in os.environ.values())
print("nothing was read")
"""


def files(top):
    """All that lie here, but for those in a sandbox's own folders."""
    for folder, folders, names in os.walk(top):
        folders[:] = set(folders) - {"shared", "work", "t"}
        yield from (Path(folder, name) for name in names)


@pytest.mark.parametrize(("user", "abi"), [(0, 4), (1000, 1)], ids=["root", "user"])
def test_the_conformance_suite_passes(user, abi):
    suite = [Path(__file__).with_name(f"test_{name}.py") for name in ("programs", "isolation", "landlock")]
    chosen = f"landlock and (abi{abi} or not test_landlock)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *suite]
    command = [AS_RENTED, str(user), *command]
    if user and os.geteuid() == 0:
        command = [
            ROOT / "scripts/as-user",
            sys.executable,
            "-c",
            "import os, sys; os.execv(sys.argv[1], sys.argv[1:])",
            *command,
        ]
    variables = os.environ | {"SANDBOX_TEST_ABI": str(abi)}
    result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_search_needs_no_flag_and_its_programs_read_nothing_of_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("OPENMLE_API_KEY", KEY)
    arguments, run = table(tmp_path), tmp_path / "run"

    def reply(request):
        (driver,) = (process for process in processes_with(str(run)) if process.info["ppid"] == os.getpid())
        assert KEY in driver.environ().values()
        lasting = [tmp_path / "train.csv", other_worker.inputs / "train.csv", run / "log.txt"]
        passing = [*files(run), *files(tmp_path / "cache")]
        for name in ("environ", "cmdline"):
            lasting.append(f"/proc/{driver.pid}/{name}")
            passing += [f"/proc/{child.pid}/{name}" for child in driver.children(recursive=True)]
        spy = SPY.format(lasting=list(map(str, lasting)), passing=list(map(str, passing)))
        return program(predicting(f"test.a * {request.number}", spy)) if request.results else python(spy)

    with bare() as other_worker, Scripted(reply, key=KEY) as server:
        arguments += ["--model", "scripted", "--base-url", server.url, "--no-tuning", "--out", run]
        arguments += ["--evals", 2, "--folds", 2, "--workers", 1, "--in-flight", 1]
        command = [AS_RENTED, "0", *OPENMLE, "search", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Sandbox: landlock" in (run / "log.txt").read_text()
    assert [(node["proposer"], node["status"]) for node in show(run)["nodes"]] == [("scripted", "ok")] * 2
    results = [result for request in server.requests for result in request.results]
    assert len(results) == 2 and all("nothing was read" in result for result in results), results
