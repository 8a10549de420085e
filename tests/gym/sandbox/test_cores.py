import math
import os
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from openmle_gym.sandbox import cores
from openmle_gym.sandbox.choose import open_sandbox
from openmle_gym.system import cgroups
from tests.gym.sandbox.boxes import Box, prepared


@pytest.fixture
def claim(tmp_path, monkeypatch):
    """Claim cores on a machine with 64."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cores, "available", lambda: list(range(64)))

    def claim(count, host="box", quota=math.inf):
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=host))
        monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
        return cores.claim(stack, count)

    with ExitStack() as stack:
        yield claim


def test_no_core_is_claimed_twice_while_another_is_free(claim):
    assert sorted(claim(40) + claim(24)) == list(range(64)) == claim(100)


def test_containers_do_not_all_begin_at_the_first_core(claim):
    assert len({claim(1, f"worker-{number}")[0] for number in range(4)}) == 4


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 2), (8, 4)])
def test_under_a_quota_the_kernel_chooses_the_cores(claim, quota, count):
    assert claim(4, quota=quota) == [cores.ANY] * count


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_a_program_on_any_core_is_not_pinned_but_has_one_thread(backend):
    with closing(open_sandbox(prepared(backend), [cores.ANY])) as sandbox:
        printed = Box(sandbox).output(
            "import os; print(os.environ['OMP_NUM_THREADS'], *os.sched_getaffinity(0))"
        )
    threads, *allowed = map(int, printed.split())
    assert threads == 1 and set(allowed) >= set(cores.available())
