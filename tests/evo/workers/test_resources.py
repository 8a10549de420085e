import pytest

from openmle_evo.settings.search import Compute
from openmle_evo.workers.resources import divide
from openmle_gym.errors import InputError

GB = 10**9


@pytest.mark.parametrize(
    ("compute", "machines", "workers", "cores"),
    [
        ({}, [(2, 0, 16 * GB)], 2, 1),
        ({}, [(64, 0, 256 * GB)], 8, 8),
        ({"workers": 1}, [(4, 0, 16 * GB)], 1, 4),
        ({"workers": 6}, [(2, 0, 16 * GB)], 6, 1),
        ({"memory": "8GB"}, [(8, 0, 17 * GB)], 2, 4),
        ({"cpus_per_run": 2}, [(32, 0, 64 * GB)], 16, 2),
        ({"gpus_per_run": 1}, [(8, 0, 16 * GB), (32, 4, 64 * GB), (32, 4, 64 * GB)], 8, 8),
    ],
)
def test_workers_share_the_machines_without_overbooking_them(compute, machines, workers, cores):
    resources = divide(Compute(**compute), machines)
    assert (resources.count(machines), resources.cores) == (workers, cores)
    assert workers * resources.memory <= sum(memory for *_, memory in machines)


@pytest.mark.parametrize("compute", [{"gpus_per_run": 1}, {"cpus_per_run": 4}, {"memory": "1TB"}])
def test_asking_for_more_than_any_machine_has_is_refused(compute):
    with pytest.raises(InputError, match="No machine"):
        divide(Compute(**compute), [(2, 0, 16 * GB)])


@pytest.mark.parametrize(
    ("compute", "data", "workers", "cores"),
    [
        ({}, GB // 10, 8, 4),
        ({}, 4 * GB, 3, 10),
        ({}, 20 * GB, 1, 32),
        ({"cpus_per_run": 2}, 6 * GB, 2, 2),
        ({"workers": 4}, 20 * GB, 4, 8),
        ({"memory": "8GB"}, 20 * GB, 4, 8),
    ],
)
def test_workers_leave_room_for_the_data_and_are_fewer_if_it_is_large(compute, data, workers, cores):
    machines = [(32, 0, 64 * GB)]
    resources = divide(Compute(**compute), machines, data)
    assert (resources.count(machines), resources.cores) == (workers, cores)
    assert workers * resources.memory + data <= 64 * GB


@pytest.mark.parametrize("compute", [{}, {"memory": "15GB"}])
def test_data_that_fills_the_machine_still_gets_a_worker(compute):
    machines = [(2, 0, 16 * GB)]
    assert divide(Compute(**compute), machines, 40 * GB).count(machines) == 1
