"""Which shard tasks one worker answers at once, reading each picture once. Loads no Ray."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from vsx_ray.cluster.scheduler import WorkerKind
from vsx_ray.cluster.workload import ShardTask
from vsx_ray.models.footprint import PARKED_WEIGHTS
from vsx_ray.storage import Location


def joined(tasks: Sequence[tuple[WorkerKind, ShardTask]]) -> list[tuple[WorkerKind, list[ShardTask]]]:
    """Each entry has one shard. Adapters form groups that fit a worker's memory, and a group's entries are
    consecutive, so that a worker loads each adapter once."""
    # For each kind and pass size, the LoRA weights of each of its groups.
    sizes: defaultdict[Hashable, list[int]] = defaultdict(lambda: [0])
    numbers: dict[tuple[Hashable, Location], int] = {}
    groups: defaultdict[Hashable, dict[str, tuple[WorkerKind, list[ShardTask]]]] = defaultdict(dict)
    for kind, task in tasks:
        alike = kind, task.resources.pass_tokens
        if task.joint_weights is None:
            group: Hashable = alike, task.replies
        else:
            if (alike, task.replies) not in numbers:
                own, most = sizes[alike], PARKED_WEIGHTS["cuda" if kind.resources.gpu else "cpu"]
                if own[-1] and own[-1] + task.joint_weights > most:
                    own.append(0)
                own[-1] += task.joint_weights
                numbers[alike, task.replies] = len(own)
            group = alike, numbers[alike, task.replies]
        groups[group].setdefault(task.shard.key, (kind, []))[1].append(task)
    return [entry for entries in groups.values() for entry in entries.values()]
