"""Two Ray nodes, each with a network namespace and a cache of its own, and one link between them."""

import ctypes
import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
from PIL import Image

from openmle_evo.journal import Journal
from openmle_evo.workers.cluster import PRIVATE, stop_node
from openmle_gym.system.environ import NO_TELEMETRY
from tests.command import Started, model, openmle, until
from tests.gym.sandbox.boxes import require
from tests.scripted import Scripted, program

CLONE_NEWNET = 0x40000000
ADDRESSES = {"first": "192.0.2.1", "second": "192.0.2.2"}
# A program inherits LD_LIBRARY_PATH from its node, which here is just the node's name.
BRIGHTNESS = """\
import os
import numpy as np
from PIL import Image

def prepare_level(rows):
    return np.array([np.mean(Image.open("input/" + path)) for path in rows["image"]])

def fit(rows, features, seconds):
    print("fitted on", os.environ["LD_LIBRARY_PATH"])
    return features["level"].mean() + {} / 1000

def predict(model, rows, features):
    return np.where(features["level"] > model, "light", "dark")
"""


class Host(ThreadPoolExecutor):
    """A thread in a new network namespace. The sockets and processes that it makes are in there too."""

    def __init__(self):
        super().__init__(1)
        assert self.call(ctypes.CDLL(None).unshare, CLONE_NEWNET) == 0
        self.id = self.call(threading.get_native_id)

    def call(self, function, *arguments, **options):
        return self.submit(function, *arguments, **options).result()

    def ip(self, *commands):
        self.call(subprocess.run, ["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def pictures(folder):
    """Write a task of dark and light pictures. Return its arguments, and the test rows' answers."""
    (folder / "images").mkdir(parents=True)
    rows = pd.DataFrame({"id": range(100), "shade": ["dark", "light"] * 50})
    rows["image"] = [f"images/{number}.png" for number in rows.id]
    for row in rows.itertuples():
        level = row.id // 2 + (200 if row.shade == "light" else 0)
        Image.fromarray(np.full((8, 8), level, np.uint8)).save(folder / row.image)
    rows[:90].to_csv(folder / "train.csv", index=False)
    rows[90:].drop(columns="shade").to_csv(folder / "test.csv", index=False)
    arguments = [folder / "train.csv", "--test", folder / "test.csv", "--target", "shade", "--id", "id"]
    return [*arguments, "--metric", "accuracy"], list(rows.shade[90:])


def test_a_search_on_images_runs_over_two_nodes_that_share_only_a_link(tmp_path):
    require(os.geteuid() == 0 and shutil.which("ip"), "root, and iproute2")
    folders = {name: tmp_path / name for name in ("driver", *ADDRESSES)}
    for folder in folders.values():
        folder.mkdir()
    task, answers = pictures(folders["driver"] / "data")
    run = folders["driver"] / "run"
    ray = (
        NO_TELEMETRY
        | PRIVATE
        | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_AUTH_TOKEN": secrets.token_hex()}
    )

    def start_node(name, **options):
        hide = "".join(f"mount -t tmpfs none {folders[other]} && " for other in folders if other != name)
        options = json.dumps(options | {"num_cpus": 1, "node_ip_address": ADDRESSES[name]})
        command = [sys.executable, "-m", "openmle_evo.workers.ray_head", options]
        node = hosts[name].call(
            subprocess.Popen,
            ["unshare", "-mu", "sh", "-c", f'{hide}hostname {name} && exec "$@"', "-", *command],
            env=os.environ | ray | {"XDG_CACHE_HOME": str(folders[name]), "LD_LIBRARY_PATH": name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.callback(stop_node, node)
        return node.stdout.readline().decode().strip()

    def both_have_fitted():
        with Journal.read(run) as journal:
            logs = "".join(log for node in journal.nodes() for log in journal.fold_logs(node.id))
        return all(f"fitted on {name}" in logs for name in ADDRESSES)

    with ExitStack() as stack:
        hosts = {name: stack.enter_context(Host()) for name in ADDRESSES}
        first, second = hosts.values()
        first.ip(f"link add wire type veth peer name wire netns {second.id}")
        for name, host in hosts.items():
            host.ip(f"address add {ADDRESSES[name]}/30 dev wire", "link set wire up", "link set lo up")
        address = start_node("first")
        assert address.startswith(ADDRESSES["first"]) and start_node("second", gcs_address=address)

        server = first.call(Scripted, lambda request: program(BRIGHTNESS.format(request.number)))
        stack.enter_context(server)
        options = ["--evals", 1000, "--folds", 2, "--ray-address", address, "--out", run]
        variables = ray | {"XDG_CACHE_HOME": str(folders["driver"]), "HF_HUB_OFFLINE": "1"}
        search = stack.enter_context(
            first.call(Started, "search", *task, *model(server), *options, env=variables)
        )
        until(lambda: search.poll() is not None or (server.requests and both_have_fitted()), 600)
        assert search.poll() is None, search.finish().err
        openmle("stop", run)
        assert search.finish().returncode == 0, search.err

    assert "on 2 worker(s)" in search.err and "lost" not in search.err
    with Journal.read(run) as journal:
        assert {node.score for node in journal.nodes() if node.status != "cancelled"} == {1.0}
    assert list(pd.read_csv(run / "submission.csv").shade) == answers
    pieces = {
        name: {path.name for path in folder.glob("openmle/features/*/*.rows")}
        for name, folder in folders.items()
    }
    assert set.intersection(*pieces.values())
    for name in ADDRESSES:
        assert len(list(folders[name].glob("openmle/shipped/*/*"))) == 100
