"""Trees of control groups, laid out as the kernel shows them to a Slurm job and to a container."""

import math

import pytest

from openmle_gym.system import cgroups

GB = 10**9
UNLIMITED_V1 = 9223372036854771712
JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def process(tmp_path):
    def lay_out(memberships, mounts, files):
        (tmp_path / "cgroup").write_text("".join(f"{line}\n" for line in memberships))
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        lines += [
            f"30 22 0:26 {root} {tmp_path / point} rw shared:9 - {kind}" for root, point, kind in mounts
        ]
        (tmp_path / "mountinfo").write_text("\n".join(lines))
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return cgroups.cpu_quota(tmp_path), cgroups.free_memory(tmp_path)

    return lay_out


def test_a_limit_on_a_group_above_counts_in_v2(process):
    files = {
        "fs/system.slice/cpu.max": "250000 100000",
        f"fs/{JOB}/cpu.max": "400000 100000",
        f"fs/{JOB}/memory.max": 16 * GB,
        f"fs/{JOB}/memory.high": "max",
        f"fs/{JOB}/memory.current": 10 * GB,
        f"fs/{JOB}/memory.stat": f"anon {GB}\nactive_file {4 * GB}\ninactive_file {5 * GB}",
        f"fs/{JOB}/step_batch/user/task_0/cpu.max": "max 100000",
        f"fs/{JOB}/step_batch/user/task_0/memory.max": "max",
        "fs/system.slice/slurmstepd.scope/job_8/memory.max": GB,
    }
    found = process([f"0::/{JOB}/step_batch/user/task_0"], [("/", "fs", "cgroup2 cgroup2 rw")], files)
    assert found == (2.5, 15 * GB)


def test_a_limit_on_a_group_above_counts_in_v1(process):
    job = "slurm/uid_1000/job_7"
    stat = f"hierarchical_memory_limit {8 * GB}\ninactive_file 0\ntotal_inactive_file {GB}"
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.stat": f"hierarchical_memory_limit {UNLIMITED_V1}",
        f"memory/{job}/memory.stat": stat,
        f"memory/{job}/memory.usage_in_bytes": 3 * GB,
        f"memory/{job}/step_0/memory.stat": stat,
        f"memory/{job}/step_0/memory.usage_in_bytes": 2 * GB,
    }
    mounts = [
        ("/", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ("/", "memory", "cgroup cgroup rw,memory"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    ]
    assert process([f"4:memory:/{job}/step_0", "2:cpu,cpuacct:/", "0::/"], mounts, files) == (
        math.inf,
        6 * GB,
    )


def test_a_container_sees_its_own_group_at_the_top(process):
    mounts = [
        ("/kubepods/other", "other", "cgroup cgroup ro,cpu,cpuacct"),
        ("/kubepods/pod", "cpu", "cgroup cgroup ro,cpu,cpuacct"),
    ]
    files = {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}
    assert process(["2:cpu,cpuacct:/kubepods/pod"], mounts, files) == (0.5, math.inf)


def test_a_system_without_control_groups_has_no_limits(tmp_path):
    assert (cgroups.cpu_quota(tmp_path), cgroups.free_memory(tmp_path)) == (math.inf, math.inf)
