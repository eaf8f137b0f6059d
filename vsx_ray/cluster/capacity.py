"""What a cluster can hold, and what workers ask of it. Loads no Ray."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Node(NamedTuple):
    cpus: float
    gpus: float = 0
    # Zero where it is not known.
    memory: float = 0


@dataclass(frozen=True)
class WorkerResources:
    cpus: int
    gpu: bool
    # Counted for workers without a GPU only, which share their node's memory.
    memory: float = 0

    def __str__(self) -> str:
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{' and 1 GPU' * self.gpu}"


@dataclass(frozen=True)
class Capacity:
    alive: tuple[Node, ...]
    # What the autoscaler may grow the cluster to. It knows nothing of nodes that were added by hand.
    largest: tuple[Node, ...] = ()
    # Machines that the cluster file names and that have not joined. What they hold is not known yet.
    awaited: int = 0

    @property
    def nodes(self) -> tuple[Node, ...]:
        return max(
            self.alive,
            self.largest,
            key=lambda nodes: (sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)),
        )

    @property
    def has_gpus(self) -> bool | None:
        """None until a GPU has been seen, or every awaited machine has joined."""
        return any(node.gpus for node in self.nodes) or (None if self.awaited else False)

    def room(self, worker: WorkerResources) -> int:
        return FreeResources(self.nodes).room(worker)


class FreeResources:
    """What is left of some nodes as workers are put on them, each on the first that has room."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._whole = list(nodes)
        self._left = list(self._whole)

    def room(self, worker: WorkerResources) -> int:
        return sum(self._room_on(index, worker) for index in range(len(self._left)))

    def take(self, worker: WorkerResources, count: int) -> None:
        for index, left in enumerate(self._left):
            if not count:
                return
            here = min(count, self._room_on(index, worker))
            memory = 0 if worker.gpu else worker.memory
            self._left[index] = Node(
                left.cpus - here * worker.cpus, left.gpus - here * worker.gpu, left.memory - here * memory
            )
            count -= here

    def _room_on(self, index: int, worker: WorkerResources) -> int:
        left, whole = self._left[index], self._whole[index]
        limits = [left.cpus // worker.cpus]
        if worker.gpu:
            limits.append(left.gpus)
        elif worker.memory and whole.memory:
            # The size is an estimate, so an empty node always takes one worker.
            limits.append(max(left.memory // worker.memory, left == whole))
        return int(min(limits))
