"""The warm parent: import the libraries once, then fork for each request until the host goes away.

The first argument is JSON: `writable`, `confined` (it is process 1), `cores`, `threads` (the most that a
program may have), `preload`, `torch`, and `fresh` (a new Python for each program). supervisor.py adds a
second, for `Confinement`. It starts in the folder that the host shares with it.
"""

import gc
import json
import os
import platform
import resource
import select
import signal
import sys
from pathlib import Path

from . import channel, hardware, installation, processes, seccomp
from .confinement import Confinement
from .execution import Execution
from .folders import Folders
from .libc import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, prctl
from .owner import Owner
from .warm import warm


def main() -> None:
    plan = json.loads(sys.argv[1])
    shared = Path.cwd()
    owner = Owner(shared)
    if plan["confined"] != processes.confined():
        sys.exit("the runner must be the sandbox's first process")
    # Process 1 receives from its namespace only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Were the host ignoring it, exit codes would be lost.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if plan["cores"]:
        os.sched_setaffinity(0, plan["cores"])
    if processes.LINUX:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
    confinement = Confinement(**json.loads(sys.argv[2])) if sys.argv[2:] else None
    if plan["confined"] or confinement:
        prctl(PR_SET_DUMPABLE, 0)
        seccomp.restrict()
    if confinement:
        confinement.prove()

    # Programs get this name back, and what a library prints on import stays out of the channel.
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        del sys.modules[name]
    output = os.dup(1)
    os.dup2(2, 1)
    gc.disable()
    broken = warm(plan["torch"]) if plan["preload"] else set()
    del sys.path[0]
    gc.freeze()
    gc.enable()
    os.dup2(output, 1)
    os.close(output)

    folders = Folders(plan["writable"])
    libraries = {name: version for name, version in installation.libraries().items() if name not in broken}
    gflops = hardware.gflops() if plan["preload"] and not plan["fresh"] else None
    found = hardware.cpu() | hardware.gpu() | {"gflops": gflops}
    channel.send(python=platform.python_version(), libraries=libraries, hardware=found)
    while not owner.gone():
        if select.select([0], [], [], 1)[0]:
            if (request := channel.receive()).serial < 0:
                return
            if request.serial:
                execution = Execution(request, shared / "slot", folders, plan["fresh"], confinement)
                execution.finish(owner, plan["threads"])


main()
