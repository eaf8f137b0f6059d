"""One adapter to train, its identity, and where its files are. Loads no torch."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from vsx_ray.config.cells import Recipe
from vsx_ray.config.schema import Resources
from vsx_ray.data.record import Picture
from vsx_ray.data.sampling import Example, content
from vsx_ray.evaluation.validation import Validation
from vsx_ray.models.source import Source
from vsx_ray.storage import Location, identity

# Raise this when a change to the code changes what training gives, so that no stale adapter is reused.
METHOD_VERSION = 1
# What these decide is already in the examples themselves, or does not change the result.
_NOT_IN_IDENTITY = ("data", "n", "deepspeed")
_RECORD, _PROGRESS = "training.json", "progress.json"


@dataclass(frozen=True)
class TrainingJob:
    source: Source
    recipe: Recipe
    examples: list[Example]
    data_hash: str
    resources: Resources
    output: Location
    validation: Validation | None = None

    @cached_property
    def id(self) -> str:
        settings = {
            key: value for key, value in self.recipe.settings().items() if key not in _NOT_IN_IDENTITY
        }
        revision = self.recipe.objective.revision
        return identity([METHOD_VERSION, self.source.content(), settings, revision, self.data_hash])

    @property
    def steps(self) -> int:
        train = self.recipe.train
        steps = train.epochs * ceil(len(self.examples) / train.batch_size)
        return min(steps, train.max_steps or steps)

    @property
    def validation_steps(self) -> list[int]:
        """By default five, the first two where ASHA decides: after a ninth and a third of the run."""
        if self.validation is None:
            return []
        if every := self.recipe.train.validate_every:
            return [*range(every, self.steps, every), self.steps]
        return sorted({ceil(self.steps * ninths / 9) for ninths in (1, 3, 5, 7, 9)})

    @property
    def cached_pictures(self) -> list[Picture]:
        """The pictures whose features training takes from the cache, if the model has a fast path."""
        frozen = self.recipe.train.lora_targets == ["language"]
        return [example[0].picture for example in self.examples if frozen and self.source.settings.fast_path]

    @property
    def cache(self) -> Location:
        return self.output / "cache"

    @property
    def adapter(self) -> Location:
        return self.output / "cells" / self.id / "adapter"

    @property
    def checkpoint(self) -> Location:
        return self.adapter.parent / "checkpoint.safetensors"

    def record(self) -> dict[str, Any] | None:
        return training_record(self.adapter)

    def steps_so_far(self) -> list[dict[str, float]]:
        """All steps of a finished run, or those up to the last validation of one that was stopped."""
        record = self.record() or (self.adapter.parent / _PROGRESS).read_cached_record()
        return record["steps"] if record else []

    def note_steps(self, steps: list[dict[str, float]]) -> None:
        (self.adapter.parent / _PROGRESS).write_record({"steps": steps})

    def finish(self, record: dict[str, Any]) -> None:
        """Marks the adapter complete; call it last."""
        (self.adapter.parent / _RECORD).write_record(record | {"files": _sizes(self.adapter)})
        self.checkpoint.delete()


def training_record(adapter: Location) -> dict[str, Any] | None:
    """What training noted when it finished, or None unless it did and the adapter is whole."""
    record = (adapter.parent / _RECORD).read_cached_record()
    return record if record and _sizes(adapter).items() >= record["files"].items() else None


def _sizes(folder: Location) -> dict[str, int]:
    return {file.name: file.size() for file in folder.children()}


def data_hash(examples: list[Example]) -> str:
    return identity([[content(question) for question in example] for example in examples])
