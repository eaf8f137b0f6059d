"""What starts next. `schedule` is a pure function, and this file loads no Ray.

A worker group is a Ray Train run that trains one adapter after another, with its base loaded. A pool is a Ray Data
run whose actors answer shards from one queue. Only the shards of bases and of finished adapters are ever queued.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vsx_ray.cluster.capacity import FreeResources, Node, WorkerResources


@dataclass(frozen=True)
class WorkerKind:
    """Workers of one kind can do each other's work without loading anything."""

    model: str
    resources: WorkerResources


@dataclass(frozen=True)
class GroupShape:
    kind: WorkerKind
    workers: int


@dataclass(frozen=True)
class Group:
    name: str
    shape: GroupShape
    # False while it waits for its workers.
    ready: bool = False
    busy: bool = False


@dataclass(frozen=True)
class Pool:
    name: str
    kind: WorkerKind
    workers: int
    # How many shards its actors are answering now.
    answering: int = 0


@dataclass(frozen=True)
class QueuedShards:
    count: int
    has_base: bool = False
    max_workers: int | None = None


@dataclass(frozen=True)
class State:
    # The nodes that are up or that the autoscaler may add.
    nodes: Sequence[Node]
    # The trainings that wait, by id, the most urgent first.
    trainings: Mapping[str, GroupShape] = field(default_factory=dict)
    shards: Mapping[WorkerKind, QueuedShards] = field(default_factory=dict)
    groups: Sequence[Group] = ()
    pools: Sequence[Pool] = ()
    max_groups: int | None = None
    # Whether a search will name further trainings once the running ones have ended.
    more_trainings: bool = False
    # Whether an idle worker costs nothing, as it does where no node could be given back.
    idling_is_free: bool = False


@dataclass
class Actions:
    # Each training with the name of its group.
    train: list[tuple[str, str]] = field(default_factory=list)
    # The names of groups and pools.
    release: list[str] = field(default_factory=list)
    start_groups: list[GroupShape] = field(default_factory=list)
    start_pools: list[tuple[WorkerKind, int]] = field(default_factory=list)


def schedule(state: State) -> Actions:
    """Warm groups get trainings. Free workers go to a base's evaluation, to training, and to other evaluation."""
    actions = Actions()
    groups, without_group = _use_groups(state, actions)
    # A pool waits for the adapters that are being trained, unless anything else could use its workers.
    is_lack = without_group or state.shards or not all(group.ready for group in groups)
    wanted = state.shards if is_lack or not state.idling_is_free else [one.shape.kind for one in groups]
    pools = [pool for pool in state.pools if pool.answering or pool.kind in wanted]
    actions.release += [pool.name for pool in state.pools if pool not in pools]

    free = FreeResources(state.nodes)
    for group in groups:
        free.take(group.shape.kind.resources, group.shape.workers)
    evaluating: Counter[WorkerKind] = Counter()
    answering: Counter[WorkerKind] = Counter()
    for pool in pools:
        free.take(pool.kind.resources, pool.workers)
        evaluating[pool.kind] += pool.workers
        answering[pool.kind] += pool.answering

    added: Counter[WorkerKind] = Counter()
    for kind, queued in state.shards.items():
        # A fault in evaluation then shows before the training is paid for.
        if queued.has_base and not evaluating[kind] and free.room(kind.resources):
            free.take(kind.resources, 1)
            added[kind] = 1

    too_large: set[GroupShape] = set()
    for shape in without_group:
        if len(groups) + len(actions.start_groups) == state.max_groups:
            break
        if shape in too_large or free.room(shape.kind.resources) < shape.workers:
            too_large.add(shape)
        else:
            free.take(shape.kind.resources, shape.workers)
            actions.start_groups.append(shape)

    for kind, queued in state.shards.items():
        useful = queued.count + answering[kind]
        lacking = min(useful, queued.max_workers or useful) - evaluating[kind] - added[kind]
        if (more := min(lacking, free.room(kind.resources))) > 0:
            free.take(kind.resources, more)
            added[kind] += more
    actions.start_pools = list(added.items())
    return actions


def _use_groups(state: State, actions: Actions) -> tuple[list[Group], list[GroupShape]]:
    """The groups that stay, and the shapes of the trainings that still need one.

    A training goes only to a group that is ready, so that none is tied to a node which may never come.
    """
    kept = [group for group in state.groups if group.busy]
    spare = sorted((group for group in state.groups if not group.busy), key=lambda group: not group.ready)
    without_group, all_placed = [], True
    for training, shape in state.trainings.items():
        group = next((group for group in spare if group.shape == shape), None)
        if group:
            spare.remove(group)
            kept.append(group)
        else:
            without_group.append(shape)
        if group and group.ready:
            actions.train.append((training, group.name))
        else:
            all_placed = False
    stays_warm = state.more_trainings and all_placed and not state.shards
    for group in spare:
        if stays_warm:
            kept.append(group)
        else:
            actions.release.append(group.name)
    return kept, without_group
