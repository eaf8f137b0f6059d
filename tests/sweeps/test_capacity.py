import pytest

from vsx_ray.cluster.capacity import Capacity, Demand
from vsx_ray.config.schema import Resources
from vsx_ray.errors import VsxError

HEAD = {"CPU": 8, "memory": 10e9}


@pytest.mark.parametrize("heads", [0, 1])
def test_one_gpu_node_that_is_not_up_yet_still_counts(heads):
    capacity = Capacity([(HEAD, 1)], [(HEAD, heads), ({"CPU": 48, "GPU": 4}, 1)])
    assert capacity.demand(Resources()) == Demand(cpus=1, gpu=True)
    assert capacity.workers(Demand(1, True)) == 4 and not capacity.is_one_node
    with pytest.raises(
        VsxError, match="needs 5 workers with 1 CPU and 1 GPU each, and the cluster has room for 4"
    ):
        capacity.refuse_what_never_fits(Resources(train_workers=5), trains=True)


def test_cpu_workers_are_bounded_by_memory():
    capacity = Capacity([(HEAD, 1)], [])
    assert [capacity.workers(Demand(1, False), memory) for memory in (0, 3e9, 99e9)] == [8, 3, 1]
    assert capacity.is_one_node
