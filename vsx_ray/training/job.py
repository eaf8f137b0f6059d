"""One adapter to train, its identity, and where its files are. Loads no torch."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from vsx_ray.config.cells import Recipe
from vsx_ray.config.schema import Resources
from vsx_ray.data.record import Picture, Question
from vsx_ray.data.sampling import Example, content, scored_negatives
from vsx_ray.evaluation.item import LETTER_INSTRUCTION
from vsx_ray.evaluation.validation import Validation
from vsx_ray.identity import data_key, files_key, lettered_key, model_key, training_keys
from vsx_ray.models.file_hashes import file_hashes
from vsx_ray.models.interface import Continuations
from vsx_ray.models.outside_adapter import OutsideAdapter
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.formats import answer_row, choices_row
from vsx_ray.versions import library_versions

_RECORD, _PROGRESS, _DIVERGENCE, _HEIR = "training.json", "progress.json", "diverged.json", "key.json"


@dataclass(frozen=True)
class TrainingJob:
    source: Source
    recipe: Recipe
    examples: list[Example]
    data_hash: str
    resources: Resources
    output: Location
    validation: Validation | None = None
    # `eval.order`, which the lettered prompt follows.
    order: str = "image_first"
    # What `train.init_adapter` names.
    init: OutsideAdapter | None = None

    @cached_property
    def id(self) -> str:
        validation = [self.validation.content(), self.validation_steps] if self.validation else None
        data = (
            lettered_key(self.data_hash, self.order, LETTER_INSTRUCTION)
            if self.is_lettered
            else self.data_hash
        )
        recipe = self.recipe.changed({"train.init_adapter": self.init.key}) if self.init else self.recipe
        key, earlier = training_keys(self.source, recipe, data, self._full_steps, validation)
        return earlier if earlier != key and _inherits(self.output / "cells" / earlier, key) else key

    @property
    def is_lettered(self) -> bool:
        """Whether it trains on multiple-choice prompts, which differ from epoch to epoch."""
        return self.recipe.train.format == "choices"

    @property
    def text_first(self) -> bool:
        return self.is_lettered and self.order == "text_first"

    def row(self, question: Question, epoch: int = 0) -> Continuations:
        """A question's prompt, its right answer and its negatives, as they are trained on."""
        if not self.is_lettered:
            return answer_row(question)
        return choices_row(question, self._scored_negatives, self.recipe.train.seed, epoch, self.text_first)

    @cached_property
    def _scored_negatives(self) -> int:
        return scored_negatives(self.recipe.train.k, (one for example in self.examples for one in example))

    @property
    def steps(self) -> int:
        return min(self._full_steps, self.recipe.train.max_steps or self._full_steps)

    @property
    def _full_steps(self) -> int:
        return self.recipe.train.epochs * ceil(len(self.examples) / self.recipe.train.batch_size)

    @property
    def validation_steps(self) -> list[int]:
        """By default five, the first two where ASHA decides: after a ninth and a third of the run."""
        if self.validation is None:
            return []
        if every := self.recipe.train.validate_every:
            return [*range(every, self.steps, every), self.steps]
        return sorted({ceil(self.steps * ninths / 9) for ninths in (1, 3, 5, 7, 9)})

    @property
    def pictures(self) -> list[Picture]:
        """Those that it trains on."""
        shown = (picture for example in self.examples for one in example for picture in one.pictures)
        return list(dict.fromkeys(shown))

    @property
    def cached_pictures(self) -> list[Picture]:
        """The pictures whose features training takes from the cache, if the model has a fast path."""
        if self.recipe.train.lora_targets != ["language"] or not self.source.settings.fast_path:
            return []
        held_out = self.validation.pictures if self.validation else []
        return [*self.pictures, *held_out]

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

    def divergence(self) -> str | None:
        """Why an earlier run of this job diverged, if it did."""
        return ((self.adapter.parent / _DIVERGENCE).read_cached_record() or {}).get("message")

    def note_divergence(self, message: str) -> None:
        (self.adapter.parent / _DIVERGENCE).write_record({"message": message})

    def finish(self, record: dict[str, Any]) -> None:
        """Marks the adapter complete; call it last."""
        self._weights_key()  # here, so that the driver finds it and need not read the weights
        # A model card from an earlier training may lie there too. It changes, and is no part of the adapter.
        files = {name: size for name, size in self.adapter.sizes().items() if not name.endswith(".md")}
        made = {"files": files, "versions": library_versions()}
        (self.adapter.parent / _RECORD).write_record(record | made)
        self.checkpoint.delete()
        (self.adapter.parent / _DIVERGENCE).delete()

    def replies(self) -> Location:
        """The folder of the finished adapter's replies, named after its weights: training may not repeat exactly."""
        if not (record := self.record()):
            raise FileNotFoundError(f"The adapter {self.adapter} is not finished.")
        key, folders = model_key(self.source, self._weights_key()), self.output / "evaluations"
        # Version 0.2.0, whose records have no versions, named the folder after the job.
        inherits = _inherits(folders / self.id, key, may_claim="versions" not in record)
        return folders / (self.id if inherits else key)

    def _weights_key(self) -> str:
        files = {file.name: file for file in self.adapter.children() if file.name.startswith("adapter_")}
        return files_key(file_hashes(files, self.cache, "Hashing an adapter"))


def training_record(adapter: Location) -> dict[str, Any] | None:
    """What training noted when it finished, or None unless it did and the adapter is whole."""
    record = (adapter.parent / _RECORD).read_cached_record()
    return record if record and adapter.sizes().items() >= record["files"].items() else None


def _inherits(folder: Location, key: str, may_claim: bool = True) -> bool:
    """Whether `key` stands for a folder that version 0.2.0 named by less. The first key to ask keeps it."""
    if heir := (folder / _HEIR).read_cached_record():
        return heir["key"] == key
    if claims := may_claim and folder.exists():
        (folder / _HEIR).write_record({"key": key})
    return claims


def data_hash(examples: list[Example]) -> str:
    return data_key(map(content, example) for example in examples)
