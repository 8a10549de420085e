import io
import os
from contextlib import ExitStack
from functools import cache

import pytest

from openmle_gym.sandbox import image, landlock
from tests.gym.sandbox.boxes import opened, prepared

USERS_DOCKERFILE = """
FROM {}
RUN pip install --no-cache-dir --no-compile huggingface_hub safetensors \\
    && cd /opt/venv/lib/python*/site-packages && mkdir -p statsmodels/datasets/fair \\
    && echo answers > statsmodels/datasets/fair/fair.csv && mkdir -m 777 /data
VOLUME /data
ENTRYPOINT ["false"]
CMD ["unwanted"]
"""


@pytest.fixture(scope="session")
def boxes():
    """One warm sandbox of each backend, opened on first use and shared by all tests."""
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDBOX_TEST_KEY", "sk-kept-on-the-host")
        patch.setattr(landlock, "HIGHEST_ABI", int(os.environ.get("SANDBOX_TEST_ABI", landlock.HIGHEST_ABI)))
        yield cache(lambda backend: stack.enter_context(opened(prepared(backend))))


@pytest.fixture(params=["local", "docker", "landlock", "none"])
def box(request, boxes):
    return boxes(request.param)


@pytest.fixture(params=["local", "docker", "landlock"])
def confined(request, boxes):
    return boxes(request.param)


@pytest.fixture(params=["local", "docker"])
def namespaced(request, boxes):
    return boxes(request.param)


@pytest.fixture(scope="session")
def users_image():
    settings = prepared("docker")
    with image.engine() as client:
        dockerfile = USERS_DOCKERFILE.format(image.find(client, settings).id).encode()
        built, _ = client.images.build(fileobj=io.BytesIO(dockerfile), network_mode="host", rm=True)
    return built.id
