"""Connect to the Docker engine, and find or build the image that a sandbox starts from."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.models.images import Image
from docker.types import LogConfig, Mount
from filelock import FileLock

from openmle_gym.errors import InputError, SandboxError
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.layout import SHARED
from openmle_gym.sandbox.scratch import Scratch
from openmle_gym.sandbox.survey import COMMAND, Survey
from openmle_gym.sandbox.weights import call_for_torch
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import bundled, cache

NOBODY = "65534:65534"


@contextmanager
def engine() -> Iterator[docker.DockerClient]:
    """A client for the block, in which any failure of the engine becomes a `SandboxError`."""
    try:
        with closing(docker.from_env(timeout=5)) as client:
            # An engine that has answered at all may take its time over real work.
            client.api.timeout = 120
            yield client
    except APIError as error:
        raise SandboxError(f"Docker refused: {error.explanation}") from error
    except (DockerException, OSError) as error:
        place = os.environ.get("DOCKER_HOST", "its usual socket")
        if _is_denied(error):
            cause = f"no Docker engine answers at {place}, for want of permission"
            raise SandboxError(cause, "join the docker group and log in again") from error
        raise SandboxError(f"no Docker engine answers at {place}", "start Docker") from error


def _is_denied(error: BaseException | None) -> bool:
    """Whether a `PermissionError` is the cause. The SDK wraps the socket's own error several times."""
    return error is not None and (isinstance(error, PermissionError) or _is_denied(error.__context__))


def find(client: docker.DockerClient, settings: SandboxSettings) -> Image:
    """Return the user's image, or ours. Ours is built once for each version of its files."""
    if settings.image:
        try:
            return client.images.get(settings.image)
        except ImageNotFound:
            raise InputError(f"Docker has no image {settings.image!r}: pull or build it first.") from None
    kind = _kind(settings)
    tag = _tag(kind)
    with FileLock(cache("images") / "build.lock"):
        if not client.images.list(tag):
            logger.info(f"Building the Docker image {tag}, which is done once")
            _build(client, kind, tag, _base())
    return client.images.get(tag)


def needs_no_larger_build(client: docker.DockerClient, settings: SandboxSettings) -> bool:
    """Whether giving these settings a GPU would build nothing that they do not build anyway."""
    return bool(settings.image or _kind(settings) == "cuda" or client.images.list(_tag("cuda")))


def passes_gpus(info: dict[str, Any]) -> bool:
    """Whether the engine with this `info` can give a container GPUs. The toolkit's hook alone is enough."""
    return "nvidia" in info.get("Runtimes", {}) or bool(shutil.which("nvidia-container-runtime-hook"))


def _kind(settings: SandboxSettings) -> str:
    return "cuda" if settings.gpus_per_run or call_for_torch(settings.weights) else "cpu"


def _base() -> str:
    return os.environ.get("OPENMLE_BASE_IMAGE", "")


def _tag(kind: str) -> str:
    files = sorted({f"{kind}.Dockerfile", f"{kind}.txt", "cpu.txt"})
    content = b"".join((bundled("sandboxes") / name).read_bytes() for name in files)
    return f"openmle-{kind}:{hashlib.sha256(_base().encode() + content).hexdigest()[:12]}"


def _build(client: docker.DockerClient, kind: str, tag: str, base: str) -> None:
    last = ""
    for event in client.api.build(
        path=str(bundled("sandboxes")),
        dockerfile=f"{kind}.Dockerfile",
        tag=tag,
        buildargs={"BASE": base} if base else {},
        network_mode="host",  # So that a proxy or package mirror that serves the host serves the build.
        rm=True,
        forcerm=True,
        decode=True,
    ):
        if "error" in event:
            raise SandboxError(f"the image did not build: {last or event['error']}")
        for line in event.get("stream", "").splitlines():
            if line.startswith(("Step ", "Collecting ", "Installing collected")):
                logger.info(f"  {line[:100]}")
            elif "ERROR: " in line or "E: " in line:
                last = line.removeprefix("\x1b[91m")


def survey(client: docker.DockerClient, image: Image) -> Survey:
    """List an image's libraries by running a short container. The result is cached for each image."""
    source = (bundled("sandboxes") / "runner" / "installation.py").read_bytes()
    saved = cache("images") / f"{hashlib.sha256(str(image.id).encode() + source).hexdigest()[:16]}.json"
    with FileLock(saved.with_suffix(".lock")):
        if not saved.exists():
            with closing(Scratch()) as scratch:
                (scratch.folder / "survey").write_bytes(_look(client, image, scratch))
                (scratch.folder / "survey").replace(saved)
    return Survey.model_validate_json(saved.read_bytes())


def _look(client: docker.DockerClient, image: Image, scratch: Scratch) -> bytes:
    container = client.containers.create(
        image,
        entrypoint=["python3", *COMMAND],
        working_dir=SHARED,
        mounts=[Mount(SHARED, str(scratch.shared), "bind", read_only=True)],
        user=NOBODY,
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        log_config=LogConfig(type="json-file"),
        use_config_proxy=False,
    )
    try:
        container.start()
        if container.wait()["StatusCode"]:
            raise SandboxError(container.logs(tail=1).decode(errors="replace").strip())
        return container.logs(stderr=False)
    except (APIError, SandboxError) as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise SandboxError(
            f"the image needs a python3, 3.10 or later, that any user can run: {cause}"
        ) from error
    finally:
        container.remove(force=True, v=True)
