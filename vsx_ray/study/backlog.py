"""What is left of a plan. Cells that share a training or a shard share its entry here."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from vsx_ray.data.record import Picture
from vsx_ray.models.source import feature_file, probe_file
from vsx_ray.storage import Location
from vsx_ray.study.plan import Plan, Work
from vsx_ray.study.shards import Shard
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
        trainings = {work.training.id: work.training for work in plan.work if work.training and not work.is_trained()}
        shards: dict[Location, tuple[Work, Shard]] = {}
        for work in plan.work:
            for shard in work.missing_shards():
                shards.setdefault(shard.file(work.replies), (work, shard))
        return cls(plan, trainings, list(shards.values()))

    def fail(self, replies: str, message: str, shard: Shard | None = None) -> None:
        """Fails the cells whose replies go in the folder of this name, or those of them that need `shard`."""
        for work in self.plan.work:
            if work.replies.name == replies and (shard is None or shard.key in {own.key for own in work.shards}):
                self.errors.setdefault(work.cell.name, message)

    def pictures_to_encode(self) -> Iterator[tuple[Work, list[Picture]]]:
        """For each set of features, a cell that uses it and the pictures that it lacks."""
        wanted: dict[Location, tuple[Work, dict[Picture, None]]] = {}
        cache = self.plan.inputs.cache

        def pictures_of(work: Work) -> dict[Picture, None]:
            if not _uses_features(work):
                return {}
            return wanted.setdefault(work.source.features(cache), (work, {}))[1]

        for work in self.plan.work:
            if work.training and work.training.id in self.trainings:
                pictures_of(work).update((example[0].picture, None) for example in work.training.examples)
        for work, shard in self.shards:
            pictures_of(work).update((one, None) for request in shard.requests for one in request.prompt.pictures)
        for folder, (work, pictures) in wanted.items():
            verdict, present = probe_file(folder).read_cached_record(), set(folder.children())
            missing = [picture for picture in pictures if feature_file(folder, picture) not in present]
            if missing and not (verdict and verdict["objection"]):
                yield work, missing


def _uses_features(work: Work) -> bool:
    frozen_vision = not work.training or work.training.recipe.train.lora_targets == ["language"]
    return work.source.is_local and work.source.settings.fast_path and frozen_vision
