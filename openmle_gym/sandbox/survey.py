"""What a Python installation holds, as the runner's `installation` module prints it."""

from openmle_gym.errors import SandboxError
from openmle_gym.record import Record
from openmle_gym.sandbox.base import Limits, Sandbox, last_line
from openmle_gym.system.paths import bundled

COMMAND = ("-m", "runner.installation")
LIMITS = Limits(seconds=120, memory=1 << 30)
PRINT_TO_SUBMISSION = "import sys; sys.stdout = open('submission.csv', 'w')\n"


class Survey(Record):
    """The libraries and the withheld paths of a Python installation.

    `withheld` maps each path that programs must not read to whether it is a folder.
    """

    libraries: dict[str, str]
    withheld: dict[str, bool]
    cuda: bool = False
    """Whether a library, such as torch, is built for CUDA."""


def take(sandbox: Sandbox) -> Survey:
    """Run the survey as a program, which proves that the sandbox works. Raise `SandboxError` if not."""
    inputs = sandbox.scratch / "survey"
    inputs.mkdir()
    source = (bundled("sandboxes") / "runner" / "installation.py").read_text()
    execution = sandbox.run(PRINT_TO_SUBMISSION + source, inputs, LIMITS)
    if execution.submission is None:
        raise SandboxError(f"a first program failed: {last_line(execution.status, execution.log)}")
    return Survey.model_validate_json(execution.submission)
