import pytest

from tests.command import openmle
from tests.rl.tiny import QUICK, make_model, make_runs


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return make_runs(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="session")
def taught(base, runs, tmp_path_factory):
    """After SFT: it drafts the good program and the poor one about equally often."""
    out = tmp_path_factory.mktemp("taught")
    options = ["--lora", 0, "--learning-rate", 0.02, "--steps", 80, "--batch", 2, "--save-every", 80]
    openmle("train", "sft", runs, "--model", base, "--out", out, "--no-inject", *options, *QUICK)
    return out
