import json
import socket
import subprocess
import sys

import pytest

from openmle.api.flags import settings
from openmle_gym.errors import InputError
from tests.command import model, openmle, predicting, table
from tests.scripted import Scripted


def refused(*arguments):
    done = openmle(*arguments, expect=2)
    assert done.out == ""
    return done.err.splitlines()


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, ["--target", "price"], "data.csv"),
        ("a,price\n1,2\n3,4\n", ["--target", "prise"], "price"),
        ("", ["--target", "price"], "empty"),
        ("a,kind\n" + "".join(f"{i},cat\n" for i in range(50)), ["--target", "kind"], "cat"),
        ("a,price\n1,2\n", ["--target", "price", "--budget", "soon"], "budget"),
        ("a,price\n1,2\n", ["--target", "price", "--budgte", "1h"], "--budget"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, content, flags, cause):
    if content is not None:
        (tmp_path / "data.csv").write_text(content)
    (line,) = refused("search", tmp_path / "data.csv", *flags, "--out", tmp_path / "run")
    assert cause in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["journal.sqlite", "submission.csv"])
def test_nothing_in_out_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    (line,) = refused("search", "glass", "--out", tmp_path)
    assert "--out" in line
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_wrong_key_ends_the_command_and_frees_the_folder(tmp_path):
    with Scripted(lambda _: "", key="right") as server:
        assert "key" in refused("search", *table(tmp_path), *model(server), "--out", tmp_path / "run")[-1]
    assert not (tmp_path / "run").exists()


def test_a_dead_ray_address_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in refused("search", "glass", "--ray-address", address, "--out", tmp_path / "run")[-1]


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    assert "no run" in refused("show", tmp_path)[0]
    (tmp_path / "journal.sqlite").write_text("not a database, though long enough to be taken for one")
    assert "Cannot open" in refused("resume", tmp_path)[0]


@pytest.mark.parametrize(
    ("code", "flags", "status"),
    [
        (predicting("2 * test.a + test.b", "print('rmse: 0')"), [], "ok"),
        (predicting("float('nan')"), [], "invalid_submission"),
        ("while True: pass", ["--timeout", "0.5s"], "timeout"),
    ],
)
def test_eval_judges_a_program(tmp_path, code, flags, status):
    (tmp_path / "p.py").write_text(code)
    done = openmle(
        "eval", *table(tmp_path), "--program", tmp_path / "p.py", "--sandbox", "local", *flags, "--json"
    )
    verdict = json.loads(done.out)
    assert set(verdict) == {"status", "score", "log", "seconds"}
    assert verdict["status"] == status
    assert verdict["score"] == (pytest.approx(0.1, rel=0.2) if status == "ok" else None)


def test_flags_override_a_config_file_and_pick_among_its_models(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(
        'budget = "1h30m"\nseed = 3\n[[models]]\nname = "a"\ntemperature = 0.5\n[[models]]\nname = "b"\n'
    )
    both = settings({"seed": "4"}, file)
    assert (both.budget, both.seed, both.recipes, len(both.models)) == (5400, 4, False, 2)
    one = settings({"model": ("a", "recipes")}, file)
    assert (one.recipes, [(m.name, m.temperature) for m in one.models]) == (True, [("a", 0.5)])
    file.write_text("crosover = false")
    with pytest.raises(InputError, match="Did you mean crossover"):
        settings({}, file)


def test_importing_is_quiet_and_light():
    code = "import sys, openmle.cli, openmle.reports.text.run, openmle_evo, openmle_gym; print({'ray', 'torch', 'numpy'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")
