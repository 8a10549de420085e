"""What the sandbox tests share."""

import os
import tempfile
import textwrap
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.sandbox.cores import available

ROOT = Path(__file__).parents[3]
MB = 1 << 20
SUBMIT = "\nopen('submission.csv', 'w').write('done')\n"
# Prints what comes of an action: its result, or the name of its error.
ATTEMPT = """
import ctypes, os, resource, signal, socket
libc = ctypes.CDLL(None)
def attempt(action, *arguments):
    try:
        print(action(*arguments))
    except (OSError, ImportError):
        print("refused")
"""


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def require_deep():
    require(all(map(find_spec, ["catboost", "timm", "torch", "transformers"])), "the deep extra")


def require_engine():
    """Only an engine that was named is used, since the tests build images on it."""
    require(os.environ.get("DOCKER_HOST"), "a Docker engine: set DOCKER_HOST, or use scripts/with-docker")


def prepared(backend, **fields):
    if backend == "docker":
        require_engine()
    return prepare(SandboxSettings(backend=backend, **fields), trusted=False)


class Box:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.inputs = self.stage("id,y\n1,2\n")

    def stage(self, train):
        folder = Path(tempfile.mkdtemp(dir=self.sandbox.scratch))
        (folder / "train.csv").write_text(train)
        return folder

    def run(self, program, inputs=None, **limits):
        limits = Limits(**{"seconds": 60, "memory": 2048 * MB} | limits)
        return self.sandbox.run(textwrap.dedent(program), inputs or self.inputs, limits)

    def output(self, program, **options):
        """What a program prints, which has to run to its end."""
        execution = self.run(textwrap.dedent(program) + SUBMIT, **options)
        assert execution.status == "ok", execution.log
        return execution.log.strip()


@contextmanager
def opened(settings, gpus=()):
    sandbox = open_sandbox(settings, available()[-1:], gpus)
    try:
        yield Box(sandbox)
    finally:
        sandbox.close()


def outcomes(box, *lines):
    return box.output(ATTEMPT + "\n".join(lines)).splitlines()


def stopped_after(said, run):
    """Call `run` with a time limit, and double that until it lets the program get as far as to say this."""
    for seconds in (2**power for power in range(-1, 8)):
        if said in (result := run(seconds)).log:
            return result, seconds
    pytest.fail(result.log)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def processes_with(word):
    """This machine's processes, those in containers too, that have the word among their arguments."""
    return [p for p in psutil.process_iter(["cmdline", "ppid"]) if word in (p.info["cmdline"] or ())]


def unique_seconds():
    """An argument for `sleep` by which its process can be found."""
    return f"120.{int.from_bytes(os.urandom(4))}"
