"""Pick a sandbox that this machine can give, and open it."""

from collections.abc import Callable, Sequence

from openmle_gym.errors import InputError, SandboxError
from openmle_gym.sandbox import local
from openmle_gym.sandbox.base import Sandbox, SandboxSettings
from openmle_gym.sandbox.layout import Layout
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.sandbox.warm import WarmSandbox


def prepare(settings: SandboxSettings, *, trusted: bool, say: Callable[[str], None]) -> SandboxSettings:
    if settings.backend != "none":
        if obstacle := local.obstacle(settings):
            raise InputError(f"The local sandbox cannot start: {obstacle}")
        settings = settings.model_copy(update={"backend": "local"})
    return settings


def open_sandbox(settings: SandboxSettings, cores: Sequence[int], gpus: Sequence[str] = ()) -> Sandbox:
    layout = Layout(cores, gpus, settings.weights)
    start = local.start_bare if settings.backend == "none" else local.start_confined
    scratch = Scratch()
    try:
        return WarmSandbox(start(settings, scratch, layout), scratch, layout)
    except BaseException as error:
        scratch.close()
        if isinstance(error, OSError):
            raise SandboxError(f"the sandbox could not start: {error}") from error
        raise
