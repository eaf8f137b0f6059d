"""What the cluster needs to know of a sweep, and what it tells it. Loads no Ray."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from vsx_ray.config.schema import Resources
from vsx_ray.data.record import Picture
from vsx_ray.evaluation.shards import Shard
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob

Step = dict[str, float]


@dataclass(frozen=True, eq=False)
class ShardTask:
    source: Source
    resources: Resources
    adapter: Location | None
    shard: Shard
    replies: Location
    # For the base and for adapters that start after the image, which can answer a shard together: how many
    # LoRA weights this one has.
    joint_weights: int | None = None


@dataclass(frozen=True)
class Failure:
    message: str
    # A lost worker or node, as opposed to something that would happen again.
    transient: bool = False
    diverged: bool = False
    group_survives: bool = False
    # Resources with which it would fit, after running out of memory.
    retry_with: dict[str, Any] | None = None


@dataclass
class Update:
    """What a training has done since the last update."""

    steps: list[Step] = field(default_factory=list)
    pictures_encoded: int = 0
    ended: bool = False
    failure: Failure | None = None


class Workload(Protocol):
    """Called from the driver's own thread only."""

    def is_done(self) -> bool: ...

    def leaves_gpus_open(self) -> bool:
        """Whether a cell takes a GPU only if the cluster has one."""

    def pictures(self) -> Iterable[Picture]:
        """All that workers may have to read."""

    def trainings(self) -> list[TrainingJob]:
        """Those that are wanted now, running or not, the most urgent first."""

    def is_searching(self) -> bool: ...

    def take_shards(self) -> list[ShardTask]:
        """Those that have become ready since the last call."""

    def most_shards_left(self) -> int:
        """An upper bound, with the shards of adapters that are not trained yet."""

    def on_update(self, job: TrainingJob, update: Update) -> bool:
        """Whether the training is still wanted."""

    def on_training_end(self, job: TrainingJob, failure: Failure | None) -> None: ...

    def on_shard_end(self, task: ShardTask, error: str | None) -> None: ...
