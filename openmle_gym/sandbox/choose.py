"""Choose a sandbox backend that works on this machine, and open it.

To add a backend, follow the steps in this package's __init__.py. The Docker modules are imported only when
they are needed, as the SDK is slow to load.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from openmle_gym.errors import InputError, SandboxError
from openmle_gym.sandbox import local, weights
from openmle_gym.sandbox.base import Sandbox, SandboxSettings
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.sandbox.survey import Survey
from openmle_gym.sandbox.warm import Runner, WarmSandbox
from openmle_gym.system.logs import logger

NAMES = {
    "docker": "docker",
    "local": "local (Linux namespaces)",
    "none": "none (programs run unconfined, with your permissions)",
}
NO_CUDA = "the sandbox has no library built for CUDA, such as torch. Install one, or see --python and --image"


def prepare(settings: SandboxSettings, *, trusted: bool, may_build_cuda: bool = False) -> SandboxSettings:
    """Resolve `auto`, build the image and fetch the weights, or raise `InputError`.

    `trusted` means that only our own programs will run, which may do without a sandbox. With
    `gpus_per_run` left open, only `may_build_cuda` lets the large image be built for a GPU's sake.
    """
    if settings.python:
        settings = settings.model_copy(update={"python": _interpreter(settings.python)})
    obstacles: list[str] = []
    hints: list[str] = []
    for backend in _candidates(settings, trusted):
        chosen = settings.model_copy(update={"backend": backend})
        try:
            no_gpu = ""
            if settings.gpus_per_run is None:
                no_gpu = _gpu_obstacle(chosen, may_build_cuda)
                chosen = chosen.model_copy(update={"gpus_per_run": int(not no_gpu)})
            survey = _survey(chosen)
        except OSError as error:
            obstacles.append(f"{backend}: {error}")
            continue
        except SandboxError as error:
            obstacles.append(f"{backend}: {error.problem}")
            hints += filter(None, [error.hint])
            continue
        if settings.backend == "auto":
            logger.info(f"Sandbox: {NAMES[backend]}" + "".join(f"; not {why}" for why in obstacles))
        if settings.gpus_per_run is None and (no_gpu or not survey.cuda):
            logger.info(f"Not using GPUs: {no_gpu or NO_CUDA}.")
            chosen = chosen.model_copy(update={"gpus_per_run": 0})
        provided = weights.provide(settings.weights, survey.libraries, bool(chosen.gpus_per_run))
        return chosen.model_copy(update={"weights": provided})
    hints.append("pass --sandbox none to run unconfined")
    raise InputError(f"No sandbox can start ({'; '.join(obstacles)}).", ", or ".join(hints))


def open_sandbox(settings: SandboxSettings, cores: Sequence[int], gpus: Sequence[str] = ()) -> Sandbox:
    """Return a warm sandbox, given what `prepare` returned, perhaps on another machine."""
    if settings.backend == "auto":
        raise ValueError("open_sandbox takes the settings that prepare returns")
    layout = Layout(cores, gpus, settings.weights)
    try:
        for name in settings.weights:
            weights.fetch(name)
        scratch = Scratch()
        try:
            return WarmSandbox(_start(settings, scratch, layout), scratch, layout, settings.backend != "none")
        except BaseException:
            scratch.close()
            raise
    except (OSError, InputError) as error:
        raise SandboxError(f"the sandbox could not start: {error}") from error


def _candidates(settings: SandboxSettings, trusted: bool) -> list[str]:
    """List the backends to try, best first."""
    if settings.image and (settings.python or settings.backend in ("local", "none")):
        raise InputError(
            "--image is for the docker sandbox, so it cannot go with --python or another sandbox."
        )
    if settings.python and settings.backend == "docker":
        raise InputError("--python is for the local sandbox; give the docker sandbox an --image instead.")
    if settings.backend != "auto":
        return [settings.backend]
    if settings.image:
        return ["docker"]
    if trusted:
        return ["local", "none"]
    return ["local"] if settings.python else ["docker", "local"]


def _interpreter(path: Path) -> Path:
    """Check `--python`, without following links: a virtual environment is known by where its link lies."""
    python = Path(os.path.abspath(path / "bin" / "python" if path.is_dir() else path))  # noqa: PTH100
    check = "import sys; print(sys.version_info >= (3, 10))"
    try:
        answer = subprocess.run([python, "-Sc", check], stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError as error:
        raise InputError(f"--python {python} cannot be run: {error.strerror}.") from error
    if answer != b"True\n":
        raise InputError(f"--python {python} is not Python 3.10 or later.")
    return python


def _gpu_obstacle(settings: SandboxSettings, may_build: bool) -> str:
    """Say why the backend cannot give programs a GPU, if it cannot."""
    if settings.backend != "docker":
        return ""
    from openmle_gym.sandbox import image

    with image.engine() as client:
        if not image.passes_gpus(client.info()):
            return "Docker lacks the NVIDIA Container Toolkit. Install it, or pass --sandbox local"
        if may_build or image.needs_no_larger_build(client, settings):
            return ""
    return "the Docker image for CUDA takes several GB. To build it, pass --gpus-per-run 1"


def _survey(settings: SandboxSettings) -> Survey:
    """List the backend's libraries, which also proves that it can start."""
    if settings.backend != "docker":
        return local.survey(settings)
    from openmle_gym.sandbox import image

    with image.engine() as client:
        return image.survey(client, image.find(client, settings))


def _start(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Runner:
    """Start the runner in the chosen backend."""
    if settings.backend == "docker":
        from openmle_gym.sandbox.container import Container

        return Container(settings, scratch, layout)
    start = local.start_bare if settings.backend == "none" else local.start_confined
    return start(settings, scratch, layout)
