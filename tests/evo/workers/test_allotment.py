"""What the private node offers, and what a pool asks of a cluster that can grow."""

import asyncio
from contextlib import ExitStack

import pytest

from openmle_evo.settings.search import Compute
from openmle_evo.workers.cluster import PRIVATE, Cluster, start_node, stop_node
from openmle_evo.workers.pool import Pool
from openmle_gym.errors import InputError
from openmle_gym.sandbox import cores
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.system import cgroups
from openmle_gym.system.logs import reporting
from tests.command import until

MB = 1 << 20


def test_the_private_node_keeps_within_a_jobs_limits(monkeypatch):
    from openmle_evo.workers import ray_head

    monkeypatch.setattr(cores, "available", lambda: list(range(64)))
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: 6.5)
    monkeypatch.setattr(cgroups, "free_memory", lambda: 400 * MB)
    monkeypatch.setattr(ray_head, "get_shared_memory_bytes", lambda: 64 * MB)
    found = ray_head.allotment("/scratch")
    assert (found["num_cpus"], found["memory"], found["object_store_memory"]) == (6, 300 * MB, 100 * MB)
    assert found["plasma_directory"] == "/scratch"


@pytest.mark.slow
def test_the_object_store_spills_to_tmpdir_however_long_its_name(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(
        "openmle_evo.workers.cluster.start_node", lambda: start_node(object_store_memory=80 * MB)
    )
    with Cluster() as cluster:
        asyncio.run(cluster.connect())
        import ray

        kept = [ray.put(bytes(50 * MB)) for _ in range(2)]
        until(lambda: list(folder.glob("openmle-*/ray_spilled_objects*/*")))
        assert len(ray.get(kept[0])) == 50 * MB
    assert not list(folder.glob("openmle-*"))


def demand():
    """Give the resources of each request that Ray's autoscaler would see as waiting."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    waiting = get_cluster_resource_state(internal_kv_get_gcs_client()).pending_resource_requests
    return [dict(alike.request.resources_bundle) for alike in waiting for _ in range(alike.count)]


@pytest.mark.slow
def test_a_head_without_cores_asks_for_a_machine_and_then_for_the_other_workers(monkeypatch):
    for name, value in PRIVATE.items():
        monkeypatch.setenv(name, value)

    def node(**options):
        stack.callback(stop_node, process := start_node(**options))
        return process.stdout.readline().decode().strip()

    async def main():
        with pytest.raises(InputError, match=r"No machine with 1 core\(s\) and 2 GPU\(s\) joined"):
            await cluster.wait_for_machine(Compute(gpus_per_run=2), 0.01)
        async with Pool(cluster, Compute(workers=4), SandboxSettings(backend="none")) as pool:
            await asyncio.to_thread(until, lambda: demand() == [{"CPU": 1}] and len(said) == 2)
            await asyncio.to_thread(node, num_cpus=1, gcs_address=cluster.address)
            await pool.ready()
            await asyncio.to_thread(until, lambda: demand() == [{"CPU": 1}] * 3)
            assert pool.size == 1
        until(lambda: not demand())

    said = []
    with ExitStack() as stack, reporting(said.append):
        cluster = stack.enter_context(Cluster(node(num_cpus=0)))
        asyncio.run(main())
    assert said[1:] == ["No machine in the cluster offers 1 core(s). Waiting for one to join."]
