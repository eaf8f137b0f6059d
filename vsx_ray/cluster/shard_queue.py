"""The shards that wait for an evaluation actor. It runs as a Ray actor, and itself loads no Ray."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

# A lost worker costs a training or a shard one attempt.
ATTEMPTS = 4
# The error or None, for all the models that answered a shard or for each of them.
Outcome = str | list[str | None] | None


@dataclass(frozen=True)
class QueueStatus:
    # The ids that ended since the last status, each with its outcome.
    ended: list[tuple[int, Outcome]] = field(default_factory=list)
    # By kind of worker.
    queued: dict[Any, int] = field(default_factory=dict)
    # By pool: its actors that have been placed, and the shards that they are answering.
    placed: dict[str, int] = field(default_factory=dict)
    answering: dict[str, int] = field(default_factory=dict)
    # The pools that have asked for a shard, and so are past loading their model.
    working: frozenset[str] = frozenset()


class ShardQueue:
    """Each row of a pool's dataset is a ticket for the next shard, so pools that start later share the work."""

    def __init__(self) -> None:
        self._queues: defaultdict[Hashable, deque[tuple[int, Any]]] = defaultdict(deque)
        self._taken: dict[tuple[str, int], tuple[Hashable, int, Any]] = {}
        self._attempts: Counter[int] = Counter()
        self._placed: Counter[str] = Counter()
        self._working: set[str] = set()
        self._closed: set[str] = set()
        self._ended: list[tuple[int, Outcome]] = []

    def add(self, tasks: Iterable[tuple[Hashable, int, Any]]) -> None:
        for kind, task_id, task in tasks:
            self._queues[kind].append((task_id, task))

    def note_placed(self, pool: str) -> None:
        self._placed[pool] += 1

    def take(self, pool: str, ticket: int, kind: Hashable) -> Any:
        """None when nothing waits. Ray Data hands in a lost actor's ticket again, whose shard is then repeated."""
        self._working.add(pool)
        self._put_back(pool, ticket)
        if pool in self._closed or not self._queues[kind]:
            return None
        task_id, task = self._queues[kind].popleft()
        self._taken[pool, ticket] = (kind, task_id, task)
        return task

    def finish(self, pool: str, ticket: int, outcome: Outcome) -> None:
        if taken := self._taken.pop((pool, ticket), None):
            self._ended.append((taken[1], outcome))

    def close(self, pool: str) -> None:
        """The pool gets no more shards, and those that it held wait again."""
        self._closed.add(pool)
        for held in [held for held in self._taken if held[0] == pool]:
            self._put_back(*held)

    def status(self) -> QueueStatus:
        ended, self._ended = self._ended, []
        return QueueStatus(
            ended,
            {kind: len(queue) for kind, queue in self._queues.items() if queue},
            dict(self._placed),
            dict(Counter(pool for pool, _ in self._taken)),
            frozenset(self._working),
        )

    def _put_back(self, pool: str, ticket: int) -> None:
        if (pool, ticket) not in self._taken:
            return
        kind, task_id, task = self._taken.pop((pool, ticket))
        self._attempts[task_id] += 1
        if self._attempts[task_id] < ATTEMPTS:
            self._queues[kind].appendleft((task_id, task))
        else:
            reason = f"{ATTEMPTS} workers died on one shard, perhaps for lack of memory. See the log."
            self._ended.append((task_id, reason))
