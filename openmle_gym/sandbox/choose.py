"""Choose a sandbox backend that works on this machine, and open it.

To add a backend, follow the steps in this package's __init__.py. The Docker modules are imported only when
they are needed, as the SDK is slow to load.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from openmle_gym.errors import InputError, SandboxError
from openmle_gym.sandbox import landlock, local, survey, weights
from openmle_gym.sandbox.base import Sandbox, SandboxSettings
from openmle_gym.sandbox.cores import allotted
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.sandbox.survey import Survey
from openmle_gym.sandbox.warm import Runner, WarmSandbox
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import cache

NAMES = {
    "docker": "docker",
    "local": "local (Linux namespaces)",
    "landlock": "landlock (Landlock and seccomp)",
    "none": "none (programs run unconfined, with your permissions)",
}
LINUX_ONLY = ("local", "landlock")
ENGINE_FACTS = ("ID", "ServerVersion", "KernelVersion", "SecurityOptions", "DefaultRuntime", "DockerRootDir")
"""What Docker says of itself that bears on whether a sandbox starts."""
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
            found = _prove(chosen)
        except OSError as error:
            obstacles.append(f"{backend}: {error}")
            continue
        except SandboxError as error:
            obstacles.append(f"{backend}: {error.problem}")
            hints += filter(None, [error.hint])
            continue
        if settings.backend == "auto":
            logger.info(f"Sandbox: {NAMES[backend]}" + "".join(f"; not {why}" for why in obstacles))
        if settings.gpus_per_run is None and (no_gpu or not found.cuda):
            logger.info(f"Not using GPUs: {no_gpu or NO_CUDA}.")
            chosen = chosen.model_copy(update={"gpus_per_run": 0})
        provided = weights.provide(settings.weights, found.libraries, bool(chosen.gpus_per_run))
        return chosen.model_copy(update={"weights": provided})
    hints.append("pass --sandbox none to run unconfined")
    raise InputError(f"No sandbox can start ({'; '.join(obstacles)}).", ", or ".join(dict.fromkeys(hints)))


def open_sandbox(settings: SandboxSettings, cores: Sequence[int], gpus: Sequence[str] = ()) -> Sandbox:
    """Return a warm sandbox, given what `prepare` returned, perhaps on another machine."""
    if settings.backend == "auto":
        raise ValueError("open_sandbox takes the settings that prepare returns")
    try:
        for name in settings.weights:
            weights.fetch(name)
        return _open(settings, Layout(cores, gpus, settings.weights))
    except (OSError, InputError) as error:
        raise SandboxError(f"the sandbox could not start: {error}") from error


def _open(settings: SandboxSettings, layout: Layout) -> Sandbox:
    scratch = Scratch()
    try:
        return WarmSandbox(_start(settings, scratch, layout), scratch, layout, settings.backend != "none")
    except BaseException:
        scratch.close()
        raise


def _candidates(settings: SandboxSettings, trusted: bool) -> list[str]:
    """List the backends to try, best first."""
    if settings.image and (settings.python or settings.backend not in ("auto", "docker")):
        raise InputError(
            "--image is for the docker sandbox, so it cannot go with --python or another sandbox."
        )
    if settings.python and settings.backend == "docker":
        raise InputError(
            "--python is for the local and landlock sandboxes; give the docker sandbox an --image instead."
        )
    if settings.backend != "auto":
        return [settings.backend]
    if settings.image:
        return ["docker"]
    if trusted:
        return [*LINUX_ONLY, "none"]
    return list(LINUX_ONLY) if settings.python else ["docker", *LINUX_ONLY]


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


def _prove(settings: SandboxSettings) -> Survey:
    """Prove that the backend runs a program, and list its libraries.

    A container is slow to start, so its proof is kept for as long as the engine and the image stay the same.
    """
    if settings.backend in LINUX_ONLY and sys.platform != "linux":
        raise SandboxError("it needs Linux", "use the docker sandbox")
    if settings.backend != "docker":
        return _first_program(settings)
    from openmle_gym.sandbox import image

    with image.engine() as client:
        chosen, engine = image.find(client, settings), client.info()
        found = image.survey(client, chosen)
    facts = repr([chosen.id, *map(engine.get, ENGINE_FACTS)])
    proved = cache("images") / f"{hashlib.sha256(facts.encode()).hexdigest()[:16]}.proved"
    if not proved.exists():
        _first_program(settings)
        proved.touch()
    return found


def _first_program(settings: SandboxSettings) -> Survey:
    with closing(_open(settings, Layout(allotted(), (), (), preload=False))) as sandbox:
        return survey.take(sandbox)


def _start(settings: SandboxSettings, scratch: Scratch, layout: Layout) -> Runner:
    """Start the runner in the chosen backend."""
    if settings.backend == "docker":
        from openmle_gym.sandbox.container import Container

        return Container(settings, scratch, layout)
    starts = {"local": local.start_confined, "landlock": landlock.start, "none": local.start_bare}
    return starts[settings.backend](settings, scratch, layout)
