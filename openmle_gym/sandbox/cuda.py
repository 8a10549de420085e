"""Prove that CUDA works inside a sandbox. Without it most programs do not fail, but run slowly on the CPU."""

import json
import os
import tempfile
from pathlib import Path

from openmle_gym.errors import PermanentError
from openmle_gym.sandbox.base import Limits, Sandbox, last_line
from openmle_gym.system.logs import logger

PROGRAM = Path(__file__).with_name("cuda_check.py")
LIMITS = Limits(seconds=300, memory=16 << 30)
WITHOUT = "pass --gpus-per-run 0 to do without GPUs"


def prove(sandbox: Sandbox, *, compute: bool = True) -> None:
    """Raise `PermanentError` if the sandbox has GPUs that its programs cannot use.

    Without `compute`, it only asks the driver. That is quick, and shows whether the GPUs are still there.
    """
    if not sandbox.environment.gpus:
        return
    with tempfile.TemporaryDirectory(dir=sandbox.scratch) as inputs:
        variables = {"OPENMLE_COMPUTE": "1" if compute else ""}
        execution = sandbox.run(PROGRAM.read_text(), Path(inputs), LIMITS, variables)
    if execution.submission is None:
        found = {"problem": last_line(execution.status, execution.log)}
    else:
        found = json.loads(execution.submission)
    if "problem" in found:
        problem = f"CUDA does not work in the sandbox on {os.uname().nodename}: {found['problem']}"
        raise PermanentError(problem, ", or ".join(filter(None, [found.get("hint"), WITHOUT])))
    if "note" in found:
        logger.info(found["note"])
