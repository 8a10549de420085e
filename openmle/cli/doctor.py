"""Check what a search needs by trying it. Only a server or cluster that the user names is contacted."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from openmle_evo.records.call import Call
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.resources import divide
from openmle_gym.errors import InfrastructureError, InputError, OpenMLEError
from openmle_gym.record import Record
from openmle_gym.sandbox import gpus
from openmle_gym.sandbox.base import Limits, SandboxSettings, last_line
from openmle_gym.sandbox.choose import LINUX_ONLY, open_sandbox, prepare
from openmle_gym.sandbox.cores import available
from openmle_gym.system.logs import reporting

TROUBLE = (InputError, InfrastructureError, OSError)
SECONDS = 60
PROBE = "import numpy, pandas, sklearn\nopen('submission.csv', 'w').write('id')\n"
GREETING = "Answer with the one word OK."


class Diagnosis(Record):
    """The result of one check. A `note` is about something that these settings can do without."""

    state: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str
    cure: str = ""


def diagnose(settings: Settings, server: str | None = None) -> Iterator[Diagnosis]:
    """Run each check in turn. `server` is a URL to check for which no model was named."""
    sandboxes = {
        "local": _try(SandboxSettings(backend="local", python=settings.python)),
        "landlock": _try(SandboxSettings(backend="landlock", python=settings.python)),
        "docker": _docker(settings),
    }
    implied = ["docker"] if settings.image else LINUX_ONLY if settings.python else list(sandboxes)
    wanted = implied if settings.sandbox == "auto" else [settings.sandbox]
    usable = [found for name, found in sandboxes.items() if found.state == "ok" and name in wanted]
    for name, finding in sandboxes.items():
        spare = finding.state == "FAIL" and (usable or name not in wanted)
        yield finding.model_copy(update={"state": "note"}) if spare else finding
    yield _gpus(settings)
    yield _ray(settings)
    if server:
        yield asyncio.run(_server(server))
    elif not settings.models:
        hint = "To check one: openmle doctor --model NAME --base-url URL"
        yield Diagnosis(state="note", subject="model", detail="none named; the recipes need none", cure=hint)
    yield from map(_model, settings.language_models)


def _failed(subject: str, error: Exception, hint: str) -> Diagnosis:
    """Report a failed check. An error's own hint is preferred to `hint`."""
    if isinstance(error, OpenMLEError) and error.hint:
        return Diagnosis(
            state="FAIL", subject=subject, detail=error.problem, cure=f"To fix it, {error.hint}."
        )
    return Diagnosis(state="FAIL", subject=subject, detail=str(error) or "it did not answer", cure=hint)


def _docker(settings: Settings) -> Diagnosis:
    """Check Docker. OpenMLE's own image is not built here, as that takes minutes."""
    from openmle_gym.sandbox.image import engine, passes_gpus

    subject = "docker sandbox"
    try:
        with engine() as client:
            info = client.info()
    except TROUBLE as error:
        return _failed(subject, error, "Install and start Docker.")
    if settings.image:
        return _try(SandboxSettings(backend="docker", image=settings.image))
    detail = f"engine {info.get('ServerVersion')} answers; a search builds its image if need be"
    toolkit = passes_gpus(info) or settings.gpus_per_run == 0 or not (settings.gpus_per_run or gpus.visible())
    hint = "" if toolkit else "It lists no nvidia runtime. For GPUs, install the NVIDIA Container Toolkit."
    return Diagnosis(state="ok", subject=subject, detail=detail, cure=hint)


def _try(wanted: SandboxSettings) -> Diagnosis:
    subject = f"{wanted.backend} sandbox"
    try:
        with closing(open_sandbox(prepare(wanted, trusted=False), available()[:1])) as sandbox:
            inputs = Path(tempfile.mkdtemp(dir=sandbox.scratch))
            inputs.chmod(0o755)
            execution = sandbox.run(PROBE, inputs, Limits(seconds=SECONDS, memory=2 << 30))
    except TROUBLE as error:
        return _failed(subject, error, "See docs/sandboxes.md.")
    if execution.status != "ok":
        detail = f"a first program failed: {last_line(execution.status, execution.log)}"
        hint = "Install numpy, pandas and scikit-learn in its Python."
        return Diagnosis(state="FAIL", subject=subject, detail=detail, cure=hint)
    environment = sandbox.environment
    detail = f"ran a program; Python {environment.python} with {', '.join(list(environment.libraries)[:8])}"
    return Diagnosis(state="ok", subject=subject, detail=detail)


def _gpus(settings: Settings) -> Diagnosis:
    found, needed = gpus.visible(), 0 if settings.ray_address else settings.gpus_per_run or 0
    detail = "; ".join(f"{gpu.name} ({'busy' if gpu.busy else 'free'})" for gpu in found)
    if len(found) >= max(needed, 1):
        automatic = (
            "A search uses the free ones where its task and its sandbox can. Its --dry-run tries CUDA."
        )
        hint = automatic if settings.gpus_per_run is None else ""
        return Diagnosis(state="ok", subject="GPUs", detail=detail, cure=hint)
    hint = "Lower --gpus-per-run."
    if not found:
        detail = "none found: nvidia-smi is missing or does not answer, or CUDA_VISIBLE_DEVICES allows none"
        hint = "If this machine has one, install NVIDIA's driver. Tables need none."
    return Diagnosis(state="FAIL" if needed else "note", subject="GPUs", detail=detail, cure=hint)


def _ray(settings: Settings) -> Diagnosis:
    try:
        with Cluster(settings.ray_address) as cluster:
            asyncio.run(asyncio.wait_for(cluster.connect(), SECONDS))
            machines = cluster.machines()
        if not machines:
            hint = "A search asks the autoscaler for one, and waits. Or add one with ray start --address."
            return Diagnosis(state="note", subject="Ray", detail="no machine offers a core", cure=hint)
        workers = divide(settings, machines).count(machines)
    except TROUBLE as error:
        hint = "Ray needs to listen on 127.0.0.1, and room in /tmp and /dev/shm."
        if settings.ray_address:
            hint = "Check the address, RAY_AUTH_TOKEN, and that the nodes have this Ray and Python."
        return _failed("Ray", error, hint)
    cores, devices, _ = map(sum, zip(*machines, strict=True))
    detail = f"{len(machines)} machine(s), {cores} core(s), {devices} GPU(s): room for {workers} worker(s)"
    return Diagnosis(state="ok", subject="Ray", detail=detail)


class _Unrecorded:
    def add_call(self, call: Call) -> None:
        """A check belongs to no run."""

    def calls(self, move: int) -> list[Call]:
        return []


def _model(model: ModelSettings) -> Diagnosis:
    if model.weights:
        if lacking := [name for name in ("torch", "transformers", "peft") if not find_spec(name)]:
            hint = f"Install them: {sys.executable} -m pip install 'openmle[rl]'"
            return Diagnosis(
                state="FAIL", subject="model", detail=f"it needs {', '.join(lacking)}", cure=hint
            )
        return Diagnosis(state="ok", subject="model", detail=f"the libraries for {model.name} are installed")
    if not (model.base_url or os.environ.get("OPENAI_BASE_URL")):
        hint = "To check it, name its server with --base-url."
        return Diagnosis(state="note", subject="model", detail=f"{model.name} was not checked", cure=hint)
    return asyncio.run(_ask(model))


async def _ask(model: ModelSettings) -> Diagnosis:
    """A listing does not prove that the model answers, so it is asked for one word.

    The request has a search's own reply limit, which some servers refuse.
    """
    from openmle_evo.llm.caps import Spend
    from openmle_evo.llm.chat import NO_MOVE, Chat

    said: list[str] = []
    try:
        chat = Chat(model, _Unrecorded(), Spend())
        try:
            with reporting(said.append):
                await chat.check()
                await asyncio.wait_for(
                    chat.ask([{"role": "user", "content": GREETING}], NO_MOVE), SECONDS / 2
                )
        finally:
            await chat.close()
    except TROUBLE as error:
        hint = f"Check the server, its URL (most end in /v1), the model's name, and {model.key_variable}."
        detail = str(error) or "; ".join(said) or f"{model.name} gave no answer in {SECONDS // 2} s"
        return Diagnosis(state="FAIL", subject="model", detail=detail, cure=hint)
    return Diagnosis(state="ok", subject="model", detail=f"{model.name} answers", cure=" ".join(said))


async def _server(url: str) -> Diagnosis:
    from openmle_evo.llm.client import Client
    from openmle_evo.llm.failure import Failure
    from openmle_evo.settings.endpoint import KEY_VARIABLE, Endpoint, check_url

    client = Client(Endpoint(check_url(url), KEY_VARIABLE), SECONDS)
    try:
        names = ", ".join(map(ascii, list(await client.models() or ())[:8]))
    except Failure as failure:
        hint = f"Check that the server runs, its URL (most end in /v1), and {KEY_VARIABLE}."
        return Diagnosis(state="FAIL", subject="model server", detail=str(failure), cure=hint)
    finally:
        await client.close()
    detail = f"it serves {names or 'no models that it lists'}"
    return Diagnosis(state="ok", subject="model server", detail=detail, cure="To try one, add --model NAME.")
