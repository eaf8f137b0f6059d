"""The driver's side of evaluation: the queue of shards, and the pools that answer them."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from vsx_ray.cluster.actors import Actor, Actors, has_come
from vsx_ray.cluster.joint_shards import joined
from vsx_ray.cluster.scheduler import Pool, QueuedShards, WorkerKind
from vsx_ray.cluster.shard_queue import ATTEMPTS, QueueStatus, ShardQueue
from vsx_ray.cluster.sharding import EvaluationPool
from vsx_ray.cluster.worker import RunContext, describe
from vsx_ray.cluster.workload import ShardTask, Workload
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.shards import Answerer

# Each ticket is a block of Ray Data's. A pool that uses them all up is replaced.
_MOST_TICKETS = 2000


@dataclass(frozen=True)
class _HeldPool:
    actor: Actor
    kind: WorkerKind
    workers: int


class Evaluations:
    def __init__(self, workload: Workload, actors: Actors, run: RunContext) -> None:
        self._workload, self._actors, self._run = workload, actors, run
        self._queue = actors.start(ShardQueue, actors.new_name()).handle
        self._status = QueueStatus()
        self._ids = itertools.count()
        self._tasks: dict[int, tuple[WorkerKind, list[ShardTask]]] = {}
        self._base_shards: Counter[WorkerKind] = Counter()
        # A task of each kind, for what all of that kind have in common.
        self._samples: dict[WorkerKind, ShardTask] = {}
        # All cells ask the same questions, so each shard goes to the object store once.
        self._shard_refs: dict[str, Any] = {}
        self._pools: dict[str, _HeldPool] = {}
        self._lost_in_a_row = 0

    def read_queue(self, kind_of: Callable[[ShardTask], WorkerKind]) -> None:
        """Queues the shards that have become ready, and passes on those that have ended."""
        for name in [name for name, pool in self._pools.items() if has_come(pool.actor.run)]:
            self._note_end(name)
        if new := self._workload.take_shards():
            entries = joined([(kind_of(task), task) for task in new])
            self._queue.add.remote([self._entry(*entry) for entry in entries])
        if not self._tasks:
            return
        try:
            self._status = ray.get(self._queue.status.remote())
        except ray.exceptions.RayActorError as death:
            raise VsxError("The queue of shards was lost. Run the same command to continue.") from death
        for task_id, outcome in self._status.ended:
            kind, tasks = self._tasks.pop(task_id)
            self._base_shards[kind] -= sum(task.adapter is None for task in tasks)
            self._lost_in_a_row = 0
            errors = outcome if isinstance(outcome, list) else [outcome] * len(tasks)
            for task, error in zip(tasks, errors, strict=True):
                self._workload.on_shard_end(task, error)

    def queued(self) -> dict[WorkerKind, QueuedShards]:
        return {
            kind: QueuedShards(count, self._base_shards[kind] > 0, self._samples[kind].resources.eval_workers)
            for kind, count in self._status.queued.items()
        }

    def pools(self) -> list[Pool]:
        answering = self._status.answering
        return [
            Pool(name, one.kind, one.workers, answering.get(name, 0)) for name, one in self._pools.items()
        ]

    def placed_workers(self) -> int:
        return sum(min(self._status.placed.get(name, 0), pool.workers) for name, pool in self._pools.items())

    def loading_workers(self) -> int:
        return sum(self._status.placed.get(name, 0) for name in self._pools.keys() - self._status.working)

    def start_pool(self, kind: WorkerKind, workers: int) -> None:
        actor = self._actors.start(EvaluationPool, self._actors.new_name(), max_concurrency=2)
        # Spare tickets keep the pool alive until it is released, and cover shards that are repeated.
        tickets = min(2 * self._workload.most_shards_left() + 8 * workers, _MOST_TICKETS)
        source = self._samples[kind].source
        actor.run = actor.handle.run.remote(
            actor.name, kind, source, workers, tickets, self._queue, self._run
        )
        self._pools[actor.name] = _HeldPool(actor, kind, workers)

    def release(self, name: str) -> None:
        if pool := self._pools.pop(name, None):
            self._queue.close.remote(name)
            (self._actors.release if name in self._status.working else self._actors.kill)(pool.actor)

    def _entry(self, kind: WorkerKind, tasks: list[ShardTask]) -> tuple[WorkerKind, int, Any]:
        task_id, first = next(self._ids), tasks[0]
        self._tasks[task_id], self._samples[kind] = (kind, tasks), first
        self._base_shards[kind] += sum(task.adapter is None for task in tasks)
        if first.shard.key not in self._shard_refs:
            self._shard_refs[first.shard.key] = ray.put(first.shard)
        answerers = [Answerer(task.adapter, task.replies) for task in tasks]
        together = first.joint_weights is not None
        return (
            kind,
            task_id,
            (self._shard_refs[first.shard.key], answerers, together, first.resources.pass_tokens),
        )

    def _note_end(self, name: str) -> None:
        pool = self._pools.pop(name)
        self._queue.close.remote(name)
        self._actors.kill(pool.actor)
        try:
            ray.get(pool.actor.run)
        except ray.exceptions.RayError as error:
            self._lost_in_a_row += 1
            if self._lost_in_a_row >= ATTEMPTS + len(self._pools):
                raise VsxError(
                    f"Evaluation workers keep failing. The last error: {describe(error)}"
                ) from error
