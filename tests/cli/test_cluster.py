"""A cluster on loopback whose worker nodes cannot see the driver's data or each other's cache."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import numpy as np
import psutil
from PIL import Image

from openmle_evo.workers.cluster import PRIVATE, start_node, stop_node
from tests.command import Started, model, openmle, show, until
from tests.scripted import Scripted, program

BRIGHTNESS = """\
import time
import numpy as np
from PIL import Image

def prepare_level(rows):
    return np.array([np.mean(Image.open("input/" + path)) for path in rows.iloc[:, 1]])

def fit(rows, features, seconds):
    time.sleep(0.5)
    return {}

def predict(model, rows, features):
    return np.where(features["level"] > model, "light", "dark")
"""


def test_a_run_outlives_a_node_and_uses_one_that_joins(tmp_path):
    data = tmp_path / "data"
    for level, name in ((20, "dark"), (200, "light")):
        (data / name).mkdir(parents=True)
        for number in range(20):
            Image.fromarray(np.full((8, 8), level + number, np.uint8)).save(data / name / f"{number}.png")

    killed = threading.Event()

    def script(request):
        if request.number >= 2:
            killed.wait()
        return program(BRIGHTNESS.format(100 + request.number))

    with ExitStack() as stack:
        head = start_node(num_cpus=0)
        stack.callback(stop_node, head)
        address = head.stdout.readline().decode().strip()

        def join(name):
            hide = f'mount -t tmpfs none {data} && exec "$@"'
            options = f'{{"num_cpus": 1, "gcs_address": "{address}"}}'
            node = subprocess.Popen(
                [
                    "unshare",
                    "-rm",
                    "sh",
                    "-c",
                    hide,
                    "-",
                    sys.executable,
                    "-m",
                    "openmle_evo.workers.ray_head",
                    options,
                ],
                env=os.environ | PRIVATE | {"XDG_CACHE_HOME": str(tmp_path / name)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            stack.callback(stop_node, node)
            assert node.stdout.readline()
            return node

        first = join("first")
        server = stack.enter_context(Scripted(script))
        arguments = [
            data,
            "--metric",
            "accuracy",
            *model(server),
            "--evals",
            6,
            "--folds",
            2,
            "--in-flight",
            1,
        ]
        search = stack.enter_context(
            Started(
                "search",
                *arguments,
                "--ray-address",
                address,
                "--out",
                tmp_path / "run",
                # Offline, or each of the three empty caches would get the default backbones.
                env=PRIVATE | {"XDG_CACHE_HOME": str(tmp_path / "driver"), "HF_HUB_OFFLINE": "1"},
            )
        )
        until(lambda: len(server.requests) >= 2 or search.poll() is not None)
        for process in psutil.Process(first.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        killed.set()
        join("second")
        assert search.finish().returncode == 0, search.err

    assert [(node["status"], node["score"]) for node in show(tmp_path / "run")["nodes"]] == [("ok", 1.0)] * 6
    assert len(server.requests) == 6
    for name in ("first", "second"):
        assert len(list((tmp_path / name / "openmle/shipped").glob("*/*"))) == 40
    # The second node got the features that the first had prepared, by way of the driver.
    first, driver, second = (
        {path.name for path in (tmp_path / name).glob("*/features/*/*.rows")}
        for name in ("first", "driver", "second")
    )
    assert first and first <= driver == second


def test_a_private_node_offers_only_the_cores_that_the_command_may_use(tmp_path):
    one = {min(os.sched_getaffinity(0))}
    options = ["--evals", 1, "--folds", 1, "--out", tmp_path / "run"]
    search = openmle("search", "wells", *options, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert "on 1 worker(s)" in search.err
