"""The Python API sends nothing unasked, and leaves its caller's environment as it was."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.rl.tiny import needs_extra

pytestmark = pytest.mark.slow

WATCHED = """
import os, openmle
before = dict(os.environ)
{call}
print(sorted(before.items() ^ os.environ.items()))
"""


def changes(call, **variables):
    unset = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "HF_", "CI"))}
    command = [sys.executable, "-c", WATCHED.format(call=call)]
    done = subprocess.run(
        command, env=unset | variables, stdout=subprocess.PIPE, text=True, timeout=300, check=True
    )
    return done.stdout.strip()


def test_searches_leave_the_environment_as_they_found_it(tmp_path):
    search = f"openmle.search('penguins', evals=1, folds=1, workers=1, out={str(tmp_path)!r} + name)"
    call = f"for name in ('/one', '/other'): assert {search}.summary()['state'] == 'finished'"
    assert changes(call, RAY_worker_niceness="5") == "[]"


@needs_extra
def test_training_reports_no_usage_and_leaves_the_environment_as_it_found_it(tmp_path, base, runs):
    heard = []

    class Hub(BaseHTTPRequestHandler):
        def log_message(self, *_):
            heard.append(self.path)

    options = {"model": str(base), "out": str(tmp_path / "out"), "steps": 1, "probe": 0, "inject": False}
    call = f"from huggingface_hub.utils import _telemetry\nopenmle.train('sft', {str(runs)!r}, **{options})"
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        changed = changes(f"{call}\n_telemetry._TELEMETRY_QUEUE.join()", HF_ENDPOINT=address)
        hub.shutdown()
    assert (heard, changed) == ([], "[]")
