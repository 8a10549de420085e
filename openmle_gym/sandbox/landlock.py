"""The `landlock` backend: the runner as a process whose programs are confined by Landlock and seccomp.

It needs no privilege and no namespace. sandboxes/runner/supervisor.py sets it up.
"""

import json

from openmle_gym.sandbox import weights
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.local import Process, hidden, in_place
from openmle_gym.sandbox.scratch import Scratch

HIGHEST_ABI = 6
"""The newest version of Landlock's interface that is used. Every guarantee also holds with version 1."""
HINT = "use a machine with Landlock (Linux 5.13 or later)"


def start(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Process:
    layout = in_place(layout, scratch)
    plan = {
        "readable": [layout.shared, *weights.mounts(layout)],
        "writable": list(layout.writable),
        "hidden": hidden(settings),
        "gpus": bool(layout.gpus),
        "cores": layout.pinned,
        "threads": layout.threads,
        "abi": HIGHEST_ABI,
        "command": layout.arguments(),
    }
    return Process(settings, ["-m", "runner.supervisor", json.dumps(plan)], scratch, layout, HINT)
