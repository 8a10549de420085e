"""GPUs by default. No device is needed: nvidia-smi and the driver are stand-ins, and Ray has logical GPUs."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Compute, Script, Settings
from openmle_evo.workers.cluster import PRIVATE, Cluster, start_node, stop_node
from openmle_evo.workers.gpu_use import uses_gpu, why_not
from openmle_evo.workers.groups import Group
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.pool import Pool, PoolError
from openmle_evo.workers.resources import WorkerResources, counts, divide, divide_with_gpus
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.sandbox import gpus
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.source import Source
from openmle_gym.system.logs import reporting
from tests.command import until
from tests.evo import inprocess
from tests.evo.nodes import TASK
from tests.gym.sandbox.nvidia import install_driver, python_with_torch
from tests.gym.sandbox.test_gpu_listing import fake_nvidia_smi

GB = 10**9
STAGED = """\
import os
import numpy as np

def prepare_pixels(rows):
    print("prepare on", repr(os.environ["VISIBLE".join(["CU" + "DA_", "_DEVICES"])]), {prepare!r})
    return np.zeros(len(rows))

def fit(rows, features, seconds):
    print("fit on", repr(os.environ["VISIBLE".join(["CU" + "DA_", "_DEVICES"])]), {fit!r})
    held = np.ones({megabytes} << 17)
    {then}

def predict(model, rows, features):
    return np.zeros(len(rows))
"""


def staged(prepare="cpu", fit="cpu", megabytes=1, then="pass"):
    return STAGED.format(prepare=prepare, fit=fit, megabytes=megabytes, then=then)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import torch.nn as nn", True),
        ("def f():\n    from sentence_transformers import SentenceTransformer", True),
        ("from jax.numpy import ones", True),
        ("XGBClassifier(device='cuda:0')", True),
        ("CatBoostClassifier(task_type='GPU')", True),
        ("faiss.index_cpu_to_gpu(index)", True),
        ("train(use_gpu=True)", True),
        ("'''Needs no torch or GPU.'''\nimport lightgbm  # not on cuda", False),
        ("print('no GPU is needed', 'barracuda')", False),
        ("from sklearn.compose import ColumnTransformer as transformers", False),
        ("import torch; (", False),
    ],
)
def test_code_can_use_a_gpu_by_what_it_imports_or_names(code, expected):
    assert uses_gpu(code) is expected


def test_each_stage_is_judged_by_the_code_that_it_reaches():
    program = "import timm\n" + staged().replace("return np.zeros(len(rows))", "return timm.embed(rows)", 1)
    assert (uses_gpu(program, "pixels"), uses_gpu(program)) == (True, False)


@pytest.mark.parametrize(
    ("settings", "kind", "used"),
    [
        ({}, "number", False),
        ({}, "image", True),
        ({}, "text", True),
        ({"models": [ModelSettings(name="any")]}, "number", True),
        ({"models": [ModelSettings(name="primer")]}, "number", False),
        ({"models": [ModelSettings(name="local:some/weights")]}, "image", False),
        ({"start_from": Script(name="a.py", code=staged(prepare="cuda"))}, "number", True),
        ({"start_from": Script(name="a.py", code=staged())}, "number", False),
    ],
)
def test_gpus_are_asked_for_where_they_may_help(settings, kind, used):
    task = TASK.model_copy(update={"columns": (TASK.columns[0].model_copy(update={"type": kind}),)})
    assert (why_not([Settings(**settings)], [task]) == "") is used


@pytest.mark.parametrize(
    ("compute", "machines", "expected"),
    [
        ({}, [(32, 2, 128 * GB)], [(2, 8), (4, 4)]),
        ({}, [(16, 1, 128 * GB)], [(1, 8), (4, 2)]),
        ({}, [(8, 1, 32 * GB)], [(1, 4), (4, 1)]),
        ({}, [(2, 1, 12 * GB)], [(1, 2), (0, 1)]),
        ({}, [(128, 8, 1000 * GB)], [(8, 12), (2, 12)]),
        ({}, [(32, 0, 128 * GB), (32, 4, 128 * GB)], [(4, 4), (12, 4)]),
        ({"workers": 1}, [(32, 2, 128 * GB)], [(1, 32), (0, 32)]),
        ({"workers": 4}, [(32, 2, 128 * GB)], [(2, 8), (2, 8)]),
        ({"cpus_per_run": 2}, [(32, 2, 128 * GB)], [(2, 2), (14, 2)]),
        ({"memory": "50GB"}, [(32, 2, 128 * GB)], [(2, 16), (0, 16)]),
    ],
)
def test_each_gpu_gets_a_worker_and_cpu_workers_get_the_rest(compute, machines, expected):
    kinds = divide_with_gpus(Compute(**compute), machines)
    found = list(zip(counts(kinds, machines), kinds, strict=True))
    assert [(count, kind.cores) for count, kind in found] == expected
    assert [kind.gpus for kind in kinds] == [1, 0]
    assert sum(count * kind.memory for count, kind in found) <= sum(memory for *_, memory in machines)


@pytest.mark.parametrize("data", [GB, 8 * GB, 20 * GB, 200 * GB])
def test_large_data_leaves_a_gpu_worker_no_less_memory_than_the_others(data):
    machines = [(32, 2, 128 * GB)]
    kinds = divide_with_gpus(Compute(), machines, data)
    sizes = counts(kinds, machines)
    assert sizes[0] and kinds[0].memory >= divide(Compute(), machines, data).memory
    assert (
        sum(size * kind.memory for size, kind in zip(sizes, kinds, strict=True))
        <= 128 * GB - kinds[0].reserved
    )


def test_a_run_counts_on_the_workers_that_its_programs_get():
    pool = Pool(SimpleNamespace(), Compute(), SandboxSettings())
    pool.groups = [
        Group(WorkerResources(8, 1, 20 * GB, None), 2),
        Group(WorkerResources(4, 0, 10 * GB, None), 6),
    ]
    jobs, on_gpu, on_cpu = Jobs(pool, None), staged(fit="cuda"), staged(prepare="cuda")
    assert jobs.by_kind({1: on_gpu, 2: on_cpu, 3: on_gpu}) == [([1, 3], 2), ([2], 6)]
    assert (jobs.memory(on_gpu), jobs.memory(on_cpu)) == (20 * GB, 10 * GB)
    for gpu_seconds, cpu_seconds, busy in [(10, 0, 2), (0, 10, 6), (10, 30, 8)]:
        for _ in range(200):
            jobs.usage.add(gpu_seconds, on_gpu=True)
            jobs.usage.add(cpu_seconds, on_gpu=False)
        assert (round(jobs.workers), jobs.size) == (busy, 8)
    pool.groups[1].size = 0
    assert jobs.by_kind({1: on_gpu, 2: on_cpu}) == [([1, 2], 2)]


def test_a_resume_that_has_lost_its_gpus_says_so(tmp_path):
    class WithGpu(inprocess.Pool):
        async def ready(self):
            return (await super().ready()).model_copy(update={"gpus": 1})

    source, proposer = inprocess.line(tmp_path), inprocess.Proposer(lambda context: f"test.a * {context.id}")
    for evals, (pool, warned) in enumerate([(WithGpu(), False), (None, True)], 1):
        said = []
        with reporting(said.append):
            inprocess.search(tmp_path / "run", source, proposer, pool=pool, evals=evals, folds=1)
        assert any("had GPUs and now has none" in line for line in said) is warned


@pytest.fixture
def lost(tmp_path, monkeypatch):
    return install_driver(tmp_path, monkeypatch)


@pytest.fixture
def run(tmp_path, lost):
    """Run programs on a pool whose sandbox has been found fit for GPUs."""
    sandbox = SandboxSettings(
        backend="none", python=python_with_torch(tmp_path, libraries=True), gpus_per_run=1
    )
    (tmp_path / "train.csv").write_text("x,y\n" + "".join(f"{x % 7},{x * 0.37}\n" for x in range(60)))
    dataset = load(Source(task=str(tmp_path / "train.csv"), target="y"))
    split = Split(np.arange(20), np.arange(20, 30))

    async def main(cluster, compute, programs):
        async with Pool(cluster, compute, sandbox) as pool:
            environment = await pool.ready()
            limits = Limits(seconds=60, memory=pool.groups[0].resources.memory)
            results = [await pool.run(program, dataset, split, limits, 0) for program in programs]
            return environment, [group.size for group in pool.groups], results

    return lambda *arguments: asyncio.run(main(*arguments))


@pytest.mark.slow
def test_stages_go_to_the_free_gpu_or_beside_it(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_nvidia_smi(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(
        "XDG_CACHE_HOME", str(tmp_path / "cache")
    )  # Or an earlier run's features would be found.
    with Cluster() as cluster:
        programs = [staged(prepare="cuda"), staged(fit="cuda")]
        environment, sizes, (first, second) = run(cluster, Compute(workers=2), programs)
    assert (environment.gpus, sizes) == (1, [1, 1])
    assert "prepare on 'GPU-b2'" in first.log and "fit on ''" in first.log
    assert "prepare on ''" in second.log and "fit on 'GPU-b2'" in second.log


@pytest.mark.slow
def test_with_all_gpus_busy_the_pool_says_so_and_has_cpu_workers(run, monkeypatch):
    monkeypatch.setattr(gpus, "claim", lambda *_: [])
    said = []
    with reporting(said.append), Cluster() as cluster:
        environment, sizes, (result,) = run(cluster, Compute(workers=1), [staged(fit="cuda")])
    assert (environment.gpus, sizes, result.status) == (0, [1], "ok")
    assert [line for line in said if line.startswith("Not using GPUs: all are busy")]


@pytest.mark.slow
def test_a_gpu_that_does_not_work_stops_the_pool_and_one_that_is_lost_spoils_no_result(
    run, lost, monkeypatch
):
    monkeypatch.setattr(gpus, "claim", lambda *_: ["GPU-a1"])
    mark, said = lost.with_name("mark"), []
    loses_it = f"print('falling back'), open('{mark}', 'w'), open('{lost}', 'w')"
    program = staged(fit="cuda", then=f"if not os.path.exists('{mark}'): {loses_it}")
    with reporting(said.append), Cluster() as cluster:
        lost.touch()
        with pytest.raises(PoolError, match=r"^CUDA does not work.*CUDA_ERROR_NO_DEVICE.*--gpus-per-run 0"):
            run(cluster, Compute(workers=1), [])
        *_, (result,) = run(cluster, Compute(workers=1), [program])
    assert result.status == "ok" and mark.exists() and "falling back" not in result.log
    assert len(said) == 2 and "built without CUDA" in said[0]
    assert said[1].startswith("A worker was lost") and "CUDA_ERROR_NO_DEVICE" in said[1]


@pytest.mark.slow
def test_on_a_cluster_ray_says_which_gpus_are_free_and_each_kind_has_its_own_memory(run, monkeypatch):
    for name, value in PRIVATE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with ExitStack() as stack:
        head = start_node(num_cpus=4, num_gpus=2, memory=2 * GB)
        stack.callback(stop_node, head)
        cluster = stack.enter_context(Cluster(head.stdout.readline().decode().strip()))
        assert cluster.has_gpus()
        import ray

        other = (
            ray.remote(type("Other", (), {"gpus": lambda _: ray.get_gpu_ids()}))
            .options(num_gpus=1, num_cpus=0)
            .remote()
        )
        (taken,) = ray.get(other.gpus.remote())
        until(lambda: ray.available_resources()["GPU"] == 1)
        programs = [staged(fit="cuda", megabytes=500), staged(megabytes=500, then="os.read(os.pipe()[0], 1)")]
        _, sizes, (on_gpu, on_cpu) = run(cluster, Compute(), programs)
    assert sizes == [1, 2]
    assert on_gpu.status == "ok" and f"fit on '{1 - int(taken)}'" in on_gpu.log
    assert on_cpu.status == "out_of_memory"
