"""An adapter on its base, loaded once and asked many times."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from vsx_ray import progress
from vsx_ray.arguments import checked
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.item import Item
from vsx_ray.identity import model_key
from vsx_ray.models.adapter_folder import AdapterFolder
from vsx_ray.models.source import Source, resolve
from vsx_ray.prediction.answering import Answer, Answerer
from vsx_ray.prediction.images import InputImage, images_in
from vsx_ray.prediction.questions import Query, typed_item
from vsx_ray.prediction.setup import Setup
from vsx_ray.storage import Location

if TYPE_CHECKING:
    from vsx_ray.models.local import LocalModel


class Predictor:
    """What `api.load` returns. An image is a path, a PIL image, an array or a file's bytes."""

    def __init__(self, setup: Setup, model: "LocalModel | None" = None) -> None:
        """`model` is its base, where that is loaded already."""
        self.setup, self._model, self._cache = setup, model, _machine_cache()

    @checked
    def ask(
        self,
        image: Any,
        question: str,
        options: Sequence[str | float] = (),
        *,
        sensor: str | Sequence[str] | None = None,
    ) -> Answer:
        """One answer. For a question about several images, `image` is a list, and `sensor` may be one too."""
        images = tuple(image) if isinstance(image, list | tuple) else (image,)
        return self.predict([images], question, options, sensor=sensor)[0]

    @checked
    def predict(
        self,
        images: Any,
        question: str | Mapping[str, Sequence[str | float]],
        options: Sequence[str | float] = (),
        *,
        sensor: str | Sequence[str] | None = None,
        keep_going: bool = False,
    ) -> list[Answer]:
        """An answer for each image, in batches. A folder or pattern stands for its images, and a tuple in the
        list for images that are shown together. With `keep_going`, an unreadable one gets an `error`.

        `question` may be a dict of several, each with its options. Each image's answers then follow one another.
        """
        if not isinstance(question, str) and (options or not question):
            raise VsxError("A dict of questions holds at least one, and gives each its own options.")
        asked = {question: options} if isinstance(question, str) else question
        items = [typed_item(text, list(own)) for text, own in asked.items()]
        sensors = [sensor] if isinstance(sensor, str) else sensor or ()
        shown = (self.with_displays(own, sensors) for own in _shown(images))
        queries = (Query(item, own) for own in shown for item in items)
        answers = []
        with progress.showing_unless_shown():
            for answer in self.answerer(items).answers(queries):
                if answer.error and not keep_going:
                    raise VsxError(answer.error)
                answers.append(answer)
        return answers

    def with_displays(self, images: Sequence[InputImage], sensors: Sequence[str]) -> tuple[InputImage, ...]:
        displays = self.setup.displays(sensors, len(images))
        return tuple(replace(one, display=rule) for one, rule in zip(images, displays, strict=True))

    def answerer(self, items: Iterable[Item]) -> Answerer:
        is_open = {item.kind == "open" for item in items}
        choices = self.setup.for_choices() if False in is_open else None
        return Answerer(self.model, choices, self.setup.for_free_replies() if True in is_open else None)

    def key(self) -> str:
        """Names all of the base and the adapter that determines a reply."""
        adapter = self.setup.adapter
        return model_key(self._source, AdapterFolder.read(adapter).key(self._cache) if adapter else None)

    def model(self) -> "LocalModel":
        """Loads it the first time."""
        if self._model is None:
            source = self._source  # first, since a wrong name shows before torch has loaded
            from transformers.utils import logging

            from vsx_ray.models.local import LocalModel, best_device

            had_bars = logging.is_progress_bar_enabled()
            logging.disable_progress_bar()
            try:
                self._model = LocalModel.for_inference(source, self._cache, best_device())
            finally:
                if had_bars:
                    logging.enable_progress_bar()
        self._model.use_adapter(self.setup.adapter)
        return self._model

    @cached_property
    def _source(self) -> Source:
        return resolve(self.setup.model, self._cache)


def _shown(images: Any) -> Iterable[Sequence[InputImage]]:
    """The images of each question. Those in memory are copied only as their turn comes."""
    is_one = isinstance(images, str | bytes | Mapping) or not isinstance(images, Iterable)
    # A pandas column has `__array__` too, but one dimension.
    for number, given in enumerate([images] if is_one or getattr(images, "ndim", 1) > 1 else images):
        if not isinstance(given, list | tuple):
            yield from ([image] for image in images_in(given, f"#{number}"))
            continue
        found = [images_in(one, f"#{number}") for one in given]
        if not found or any(len(own) > 1 for own in found):
            raise VsxError("A question needs its images one by one. For a folder or a pattern, use predict.")
        yield [image for (image,) in found]


def _machine_cache() -> Location | None:
    """For the probe's verdict and the hashes of weights. None where the home folder cannot be written to."""
    folder = user_cache_path("vsx_ray") / "cache"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return Location.of(folder) if os.access(folder, os.W_OK) else None
