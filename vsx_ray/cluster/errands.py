"""Single calls on chosen workers, waited for as a sweep would wait."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vsx_ray.cluster import ray_compat
from vsx_ray.cluster.autoscaler import Autoscaler
from vsx_ray.cluster.capacity import Capacity, Node, WorkerResources
from vsx_ray.cluster.scheduler import GroupShape, WorkerKind
from vsx_ray.cluster.waiting import WaitingNotice, refuse_what_never_fits
from vsx_ray.cluster.worker import RunContext
from vsx_ray.cluster.worker_group import failure_of, fit


class Errands:
    def __init__(self, run: RunContext) -> None:
        self._run, self._autoscaler = run, Autoscaler(run.private)

    def whole_capacity(self) -> Capacity:
        """Waits for the machines that the cluster file names."""
        notice = WaitingNotice()
        while (capacity := self._autoscaler.capacity()).awaited:
            joined = len(capacity.alive) - 1
            notice.give(joined + capacity.awaited, joined, capacity, self.launch_error)
            time.sleep(1)
        return capacity

    @property
    def launch_error(self) -> str | None:
        return self._autoscaler.errors.last

    def kinds_of_node(self, gpu: bool) -> dict[str, dict[str, Any]]:
        """The kinds that can hold a worker, up or not, each with the options that put a task on one."""
        kinds: dict[tuple[Node, tuple[str, ...]], dict[str, Any]] = {}
        for node in ray.nodes():
            held = node["Resources"]
            if node["Alive"] and held.get("GPU" if gpu else "CPU"):
                cards = tuple(name.partition(":")[2] for name in held if name.startswith("accelerator_type:"))
                strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                kinds[Node(held.get("CPU", 0), held.get("GPU", 0)), cards] = {"scheduling_strategy": strategy}
        alive_gpus = {node.gpus for node, _ in kinds}
        for node in self._autoscaler.capacity().largest:
            if (node.gpus if gpu else node.cpus) and node.gpus not in alive_gpus:
                kinds[Node(0, node.gpus), ()] = {"num_gpus": node.gpus}
        return {_named(node, cards): options for (node, cards), options in kinds.items()}

    def call(
        self, function: Callable[..., Any], resources: WorkerResources, *arguments: Any, **options: Any
    ) -> Any:
        """In a process of its own, which frees the device afterwards."""
        options = {"num_cpus": resources.cpus, "num_gpus": int(resources.gpu)} | options
        task = ray.remote(max_calls=1, max_retries=0, **options)(function)
        return self._wait(lambda: task.remote(*arguments), resources, 1)

    def call_in_group(
        self, loop: Callable[[dict[str, Any]], None], resources: WorkerResources, workers: int
    ) -> None:
        name = ray_compat.placement_group_prefix() + "errand"
        task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, resources=ray_compat.beside_the_driver())(
            _fit
        )
        try:
            self._wait(lambda: task.remote(loop, name, resources, workers, self._run), resources, workers)
        finally:
            ray_compat.remove_placement_groups(lambda found: found == name)

    def _wait(self, start: Callable[[], Any], resources: WorkerResources, workers: int) -> Any:
        notice, result, needs = WaitingNotice(), None, [GroupShape(WorkerKind("", resources), workers)]
        while result is None or not ray.wait([result], timeout=1)[0]:
            capacity = self._autoscaler.capacity()
            refuse_what_never_fits(needs, capacity, self.launch_error)
            notice.give(workers, Capacity(capacity.alive).room(resources), capacity, self.launch_error)
            result = result or start()
        try:
            return ray.get(result)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error


def _fit(loop: Any, name: str, resources: WorkerResources, workers: int, run: RunContext) -> None:
    try:
        fit(loop, {"resources": resources}, name, resources, workers, run)
    except Exception as error:
        raise ConnectionError(failure_of(error).message) from error


def _named(node: Node, cards: tuple[str, ...]) -> str:
    gpus = f"{node.gpus:.0f} {' '.join(cards) or 'GPU'}" if node.gpus else ""
    cpus = f"{node.cpus:.0f} CPU" if node.cpus else ""
    return f"Node with {' and '.join(filter(None, [cpus, gpus])) or 'no GPU'}"
