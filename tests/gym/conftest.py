import pytest

from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.sandbox.cores import available


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """Keeps unpacked archives and copies of files out of the user's own cache."""
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "openmle"


@pytest.fixture(scope="module")
def confined():
    """An evaluator on the real local sandbox."""
    settings = prepare(SandboxSettings(backend="local"), trusted=False)
    sandbox = open_sandbox(settings, available()[:1])
    yield Evaluator(sandbox)
    sandbox.close()
