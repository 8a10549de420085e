"""Nothing outlives its owner, and a sandbox that dies is an error and never a result."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import psutil
import pytest

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox.scratch import Scratch
from tests.gym.sandbox.boxes import (
    ROOT,
    eventually,
    opened,
    prepared,
    processes_with,
    require,
    require_engine,
    unique_seconds,
)

OWNER = """
import sys
from tests.gym.sandbox.boxes import opened, prepared
with opened(prepared(sys.argv[1])) as box:
    print(box.sandbox.scratch.parent, flush=True)
    box.run(sys.stdin.read())
"""


def sleeper(mark):
    return f"import subprocess; subprocess.run(['sleep', '{mark}'], start_new_session=True)"


def warm_parent(mark):
    return eventually(lambda: processes_with(mark))[0].parent().parent()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def meanwhile(action):
    thread = threading.Thread(target=action)
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("backend", ["local", "docker", "landlock", "none"])
def test_everything_ends_when_the_owner_is_killed(backend):
    prepared(backend)
    mark, pipe = unique_seconds(), subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, backend], stdin=pipe, stdout=pipe, cwd=ROOT, text=True
    ) as owner:
        owner.stdin.write(sleeper(mark))
        owner.stdin.close()
        scratch = Path(owner.stdout.readline().strip())
        parent = warm_parent(mark)
        Scratch().close()
        assert scratch.exists()
        owner.kill()
    eventually(lambda: gone(parent) and not processes_with(mark))
    if backend == "docker":
        with closing(docker.from_env()) as client:
            eventually(lambda: str(scratch) not in str(client.api.containers(all=True)))
    Scratch().close()
    eventually(lambda: not scratch.exists())


@pytest.mark.parametrize("backend", ["local", "docker", "landlock"])
def test_a_sandbox_that_is_killed_raises_and_leaves_nothing(backend):
    mark = unique_seconds()
    with opened(prepared(backend)) as box:
        with meanwhile(lambda: warm_parent(mark).kill()), pytest.raises(SandboxError, match="ended"):
            box.run(sleeper(mark))
        with pytest.raises(SandboxError):
            box.run("pass")
    assert not box.sandbox.scratch.exists() and not processes_with(mark)


def test_a_pause_of_the_machine_is_not_a_timeout(boxes):
    mark = unique_seconds()

    def pause():
        parent = warm_parent(mark)
        parent.suspend()
        eventually(lambda: parent.status() == psutil.STATUS_STOPPED)
        time.sleep(2)
        processes_with(mark)[0].kill()
        parent.resume()

    box, began = boxes("local"), time.monotonic()
    with meanwhile(pause):
        execution = box.run(sleeper(mark))
    assert execution.seconds <= time.monotonic() - began - 1  # Only one second of the pause counts.


@contextmanager
def second_engine(folder):
    options = "--cgroup-parent openmle-test --bridge none --iptables=false --ip6tables=false"
    options += f" --ip-forward=false --ip-masq=false --host unix://{folder}/socket --pidfile {folder}/pid"
    options += f" --data-root {folder}/data --exec-root {folder}/exec"
    # A new engine would take a killed one's containerd, while still a zombie, for a live one.
    Path(folder, "exec/containerd/containerd.pid").unlink(missing_ok=True)
    with subprocess.Popen(["dockerd", *options.split()], stderr=subprocess.DEVNULL) as engine:
        try:
            eventually(lambda: subprocess.run(["docker", "version"], capture_output=True).returncode == 0, 30)
            yield engine
        finally:
            engine.terminate()


def test_an_engine_that_dies_is_an_error_until_it_is_back(monkeypatch):
    require_engine()
    base = os.environ.get("OPENMLE_BASE_IMAGE")
    require(base and os.geteuid() == 0 and shutil.which("dockerd"), "root, and scripts/with-docker")
    mark = unique_seconds()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["docker", "save", "--output", f"{folder}/base.tar", base], check=True)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
        with second_engine(folder) as engine:
            subprocess.run(["docker", "load", "--input", f"{folder}/base.tar"], check=True)
            settings = prepared("docker", image=base)

            def kill():
                eventually(lambda: processes_with(mark))
                engine.send_signal(signal.SIGKILL)

            with opened(settings) as box, meanwhile(kill), pytest.raises(SandboxError, match="engine"):
                box.run(sleeper(mark))
            with pytest.raises(SandboxError, match="no Docker engine answers"), opened(settings):
                pass
            eventually(lambda: not processes_with(mark))
        with second_engine(folder), opened(settings) as box:
            assert box.output("print('back')") == "back"
            assert "numpy" not in box.sandbox.environment.libraries
        subprocess.run(["umount", f"{folder}/data"])  # The killed engine's, which the second one leaves.
