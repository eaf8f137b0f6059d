"""How many workers the cluster can hold, counting the nodes that its autoscaler may add."""

from dataclasses import dataclass

import ray

from vsx_ray.cluster.autoscaler import UNBOUNDED, Nodes, largest_cluster
from vsx_ray.config.schema import Resources
from vsx_ray.errors import VsxError


@dataclass(frozen=True)
class Demand:
    """What one worker reserves."""

    cpus: int
    gpu: bool

    def __str__(self) -> str:
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{' and 1 GPU' * self.gpu}"


@dataclass(frozen=True)
class Capacity:
    alive: Nodes
    # What the autoscaler may grow the cluster to. It knows nothing of nodes that were added by hand.
    largest: Nodes

    @classmethod
    def of_cluster(cls) -> "Capacity":
        return cls([(node["Resources"], 1) for node in ray.nodes() if node["Alive"]], largest_cluster())

    @property
    def is_one_node(self) -> bool:
        return len(self.alive) == 1 and sum(max(count, 1) for _, count in self.largest) <= 1

    def demand(self, resources: Resources) -> Demand:
        has_gpus = any(node.get("GPU") and count for node, count in self.alive + self.largest)
        return Demand(resources.cpus_per_worker, has_gpus if resources.gpu is None else resources.gpu)

    def workers(self, demand: Demand, memory: float = 0) -> int:
        """With `memory`, no node gets more workers of that many bytes than it has room for, but always one."""

        def on(node: dict[str, float]) -> float:
            by_memory = max(node["memory"] // memory, 1) if memory and node.get("memory") else UNBOUNDED
            return min(node.get("CPU", 0) // demand.cpus, node.get("GPU", 0) if demand.gpu else by_memory)

        return int(
            max(sum(on(node) * count for node, count in nodes) for nodes in (self.alive, self.largest))
        )

    def refuse_what_never_fits(self, resources: Resources, trains: bool) -> None:
        demand = self.demand(resources)
        needed, room = resources.train_workers if trains else 1, self.workers(demand)
        if needed > room:
            raise VsxError(
                f"This sweep can never fit: a cell needs {needed} workers with {demand} each, and the cluster "
                f"has room for {room} at most. Change resources.train_workers, resources.cpus_per_worker or "
                "resources.gpu, or use a larger cluster."
            )


def beside_the_driver() -> dict[str, float]:
    """A resource request that holds no CPU, so that coordinators never take one that their workers need."""
    here = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == here)
    head = "node:__internal_head__"
    return {head if head in node["Resources"] else f"node:{node['NodeManagerAddress']}": 0.001}
