"""These need an NVIDIA GPU and a torch that can use it."""

import shutil
import subprocess

import pytest

from openmle_gym.sandbox import cuda
from tests.command import openmle, predicting, show, table
from tests.gym.sandbox.boxes import MB, eventually, opened, prepared, stopped_after

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
ROOMY = {"memory": 8192 * MB}


@pytest.fixture(scope="module", params=["local", "landlock", "none"])
def box(request):
    with opened(prepared(request.param, gpus_per_run=1), gpus=["0"]) as box:
        yield box


def megabytes_in_use():
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def test_one_program_after_another_computes_on_the_gpu(box):
    program = "import torch; ones = torch.ones(64, 64, device='cuda'); print(int((ones @ ones).sum()))"
    assert [box.output(program, **ROOMY) for _ in range(2)] == [str(64**3)] * 2


def test_the_proof_passes_and_keeps_no_memory(box):
    before = megabytes_in_use()
    cuda.prove(box.sandbox)
    cuda.prove(box.sandbox, compute=False)
    eventually(lambda: megabytes_in_use() < before + 200)


def test_running_out_of_its_memory_is_reported_as_such(box):
    execution = box.run("import torch; torch.empty(1 << 42, device='cuda')", **ROOMY)
    assert execution.status == "out_of_memory" and "GPU" in execution.log


def test_a_program_that_is_killed_gives_its_memory_back(box):
    before = megabytes_in_use()
    program = "import time, torch; held = torch.ones(1 << 29, device='cuda'); print('held', flush=True); time.sleep(999)"
    execution, _ = stopped_after("held\n", lambda seconds: box.run(program, seconds=seconds, **ROOMY))
    assert execution.status == "timeout"
    eventually(lambda: megabytes_in_use() < before + 200)


def test_a_program_without_a_gpu_cannot_take_one(boxes):
    program = (
        "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; import torch; print(torch.cuda.is_available())"
    )
    assert boxes("local").output(program, **ROOMY).endswith("False")


def test_a_search_gives_its_programs_the_gpu(tmp_path):
    script = tmp_path / "mine.py"
    script.write_text(
        predicting("torch.tensor(test.a.to_numpy()).cuda().sigmoid().cpu().numpy()", "import torch")
    )
    options = ["--start-from", script, "--gpus-per-run", 1, "--sandbox", "local", "--evals", 1, "--folds", 1]
    openmle("search", *table(tmp_path), *options, "--out", tmp_path / "run")
    assert [(node["proposer"], node["status"]) for node in show(tmp_path / "run")["nodes"]] == [
        ("user", "ok")
    ]
