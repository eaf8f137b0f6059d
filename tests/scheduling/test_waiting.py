"""What a cluster promises, and what a sweep says while it waits."""

import io

import pytest

from vsx_ray import progress
from vsx_ray.cluster import autoscaler, waiting
from vsx_ray.cluster.autoscaler import Autoscaler, promised_by
from vsx_ray.cluster.capacity import Capacity, Node, WorkerResources
from vsx_ray.cluster.scheduler import Group, GroupShape, State, WorkerKind
from vsx_ray.cluster.waiting import WaitingNotice, refuse_what_never_fits
from vsx_ray.errors import VsxError

GPU = WorkerKind("model", WorkerResources(1, gpu=True))
CLOUD = """
provider: {type: aws}
head_node_type: head
max_workers: 1
available_node_types:
  head: {resources: {CPU: 8}, max_workers: 0}
  gpus: {resources: {CPU: 48, GPU: 4}, max_workers: 3}
"""
ON_PREM = "provider: {type: local, worker_ips: [10.0.0.2, 10.0.0.3]}"
REFUSED = "INFO -- Failed to launch 1 nodes of type gpus: Node Launch Exception ({}): Not today.\n"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """An autoscaler with this file, the list of the nodes that are up, and its log."""

    def make(file, earlier_log="", pending=False):
        nodes, log = [{"CPU": 8}], tmp_path / "monitor.log"
        log.write_text(earlier_log)
        (tmp_path / "cluster.yaml").write_text(file)
        monkeypatch.setenv("VSX_CLUSTER_FILE", str(tmp_path / "cluster.yaml"))
        monkeypatch.setattr(
            autoscaler.ray, "nodes", lambda: [{"Alive": True, "Resources": one} for one in nodes]
        )
        monkeypatch.setattr(autoscaler.ray_compat, "autoscaler_log", lambda: log)
        monkeypatch.setattr(autoscaler.ray_compat, "has_pending_nodes", lambda: pending)
        return Autoscaler(is_private=False), nodes, log

    return make


def refuse(scaler, workers=1):
    refuse_what_never_fits([GroupShape(GPU, workers)], scaler.capacity(), scaler.errors.last)


def test_gpu_nodes_that_are_not_up_count_up_to_the_clusters_limit(cluster):
    scaler, _, _ = cluster(CLOUD)
    assert scaler.capacity().has_gpus and scaler.may_add_nodes
    refuse(scaler, 4)
    with pytest.raises(
        VsxError, match="needs 5 workers with 1 CPU and 1 GPU each, and the cluster has room for 4"
    ):
        refuse(scaler, 5)


def test_the_heads_cpus_are_not_chosen_while_on_prem_workers_install(cluster):
    scaler, nodes, _ = cluster(ON_PREM)
    assert scaler.capacity().has_gpus is None
    refuse(scaler, 8)
    nodes.append({"CPU": 8, "GPU": 2})
    assert scaler.capacity().has_gpus and scaler.capacity().room(GPU.resources) == 2
    nodes.append({"CPU": 8, "GPU": 2})
    assert scaler.capacity().room(GPU.resources) == 4
    with pytest.raises(VsxError, match="can never fit"):
        refuse(scaler, 8)


def test_an_on_prem_machine_that_failed_before_the_sweep_is_not_waited_for(cluster):
    failed = (
        "ERROR StandardAutoscaler: Terminating the node with id 10.0.0.3 and ip 10.0.0.3. (launch failed)\n"
    )
    scaler, nodes, _ = cluster(ON_PREM, failed)
    nodes.append({"CPU": 8})
    assert scaler.capacity().has_gpus is False and "10.0.0.3 could not be reached" in scaler.errors.last


@pytest.mark.parametrize(
    ("code", "pending", "ends"),
    [
        ("UnauthorizedOperation", False, True),
        ("VcpuLimitExceeded", False, True),
        ("VcpuLimitExceeded", True, False),
        ("InsufficientInstanceCapacity", False, False),
    ],
)
def test_only_a_launch_that_can_never_succeed_ends_the_sweep(cluster, code, pending, ends):
    scaler, _, log = cluster(CLOUD, REFUSED.format("AuthFailure"), pending)
    refuse(scaler)  # that earlier error may have been mended
    log.write_text(log.read_text() + REFUSED.format(code))
    if ends:
        with pytest.raises(VsxError, match=rf"cannot add a node.*\({code}\): Not today"):
            refuse(scaler)
    else:
        refuse(scaler)
        assert code in scaler.errors.last


def test_a_quota_does_not_end_a_sweep_that_has_a_node(cluster):
    scaler, nodes, log = cluster(CLOUD.replace("max_workers: 1", "max_workers: 3"))
    nodes.append({"CPU": 48, "GPU": 4})
    log.write_text(REFUSED.format("VcpuLimitExceeded"))
    refuse(scaler)
    assert scaler.capacity().room(GPU.resources) == 4


def test_a_head_alone_promises_nothing():
    assert promised_by({"provider": {"type": "local", "worker_ips": []}}) == ((), 1)


def test_a_waiting_sweep_speaks_each_minute_and_at_the_first_error(monkeypatch):
    shape, output, notice = GroupShape(GPU, 2), io.StringIO(), WaitingNotice()
    state = State([Node(8, 4)], groups=[Group("a", shape, ready=True), Group("b", shape)])
    with progress.showing(progress.plain_console(output)):
        for second, error in [
            (0, None),
            (59, None),
            (61, None),
            (70, "No capacity"),
            (100, "No capacity"),
            (131, "Later"),
        ]:
            monkeypatch.setattr(waiting.time, "monotonic", lambda second=second: second)
            notice.give_for(state, 0, Capacity(()), error)
    line = "Waiting for workers: 4 wanted, 2 running."
    errors = [f"{line} The autoscaler's last error: {error}" for error in ("No capacity", "Later")]
    assert output.getvalue().splitlines() == [line, *errors]


def test_a_long_download_is_not_silent(monkeypatch):
    output, notice = io.StringIO(), WaitingNotice()
    with progress.showing(progress.plain_console(output)):
        for second, workers in [(1, 2), (50, 2), (62, 1), (70, 1), (80, 0), (200, 1)]:
            monkeypatch.setattr(waiting.time, "monotonic", lambda second=second: second)
            notice.give_for_loading(workers)
    assert output.getvalue() == "Workers that are still downloading or loading the model: 1.\n"
