"""What is left of a plan. Cells that share a training or a shard share its entry here."""

from collections import defaultdict
from dataclasses import dataclass, field

from vsx_ray.data.record import Picture
from vsx_ray.evaluation.shards import Shard
from vsx_ray.experiment.plan import Plan, Work
from vsx_ray.models.source import feature_file
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob


@dataclass
class Backlog:
    plan: Plan
    trainings: dict[str, TrainingJob] = field(default_factory=dict)
    # Each missing shard, with the first cell that needs it.
    shards: list[tuple[Work, Shard]] = field(default_factory=list)
    # Why each failed cell failed, by name.
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan) -> "Backlog":
        trainings = {
            work.training.id: work.training for work in plan.work if work.training and not work.is_trained()
        }
        shards: dict[Location, tuple[Work, Shard]] = {}
        for work in plan.work:
            for shard in work.missing_shards():
                shards.setdefault(shard.file(work.replies), (work, shard))
        return cls(plan, trainings, list(shards.values()))

    def fail(self, replies: str, message: str, shard: Shard | None = None) -> None:
        """Fails the cells whose replies go in the folder of this name, or those of them that need `shard`."""
        for work in self.plan.work:
            if work.replies.name == replies and (
                shard is None or shard.key in {own.key for own in work.shards}
            ):
                self.errors.setdefault(work.cell.name, message)

    def pictures(self) -> set[Picture]:
        """All that workers may need to read."""
        trained_on = {example[0].picture for job in self.trainings.values() for example in job.examples}
        shards = {shard.key: shard for work, shard in self.shards if work.source.is_local}.values()
        return trained_on.union(*(request.prompt.pictures for shard in shards for request in shard.requests))

    def pictures_to_encode(self) -> int:
        """How many of the training pictures have no features yet."""
        wanted: dict[Location, set[Location]] = defaultdict(set)
        for job in self.trainings.values():
            folder = job.source.features(job.cache)
            wanted[folder].update(feature_file(folder, picture) for picture in job.cached_pictures)
        return sum(len(files.difference(folder.children())) for folder, files in wanted.items())
