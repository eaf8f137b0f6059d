"""What families share that transformers has no class for, but that are built as LLaVA is.

Such a checkpoint's config.json is its language model's, with the vision side's keys added.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image
from torch import Tensor
from transformers import BatchFeature

from vsx_ray.data.record import Message, Part
from vsx_ray.models.families.base import Family
from vsx_ray.models.source import Source
from vsx_ray.models.turns import UserTurn, turns_of

# No text becomes this token, so it can hold the places of a picture's features without a new embedding.
IMAGE_TOKEN = "<unk>"
_NOT_THE_LANGUAGE_MODELS = ("model_type", "architectures", "auto_map", "vision_config", "_name_or_path")


def language_config(source: Source, model_type: str) -> dict[str, Any]:
    own = {key: value for key, value in source.config.items() if key not in _NOT_THE_LANGUAGE_MODELS}
    return own | {"model_type": model_type}


def read_json(source: Source, name: str) -> dict[str, Any]:
    return json.loads(source.file(name).read_bytes())


def text_messages(parts: Sequence[Part], answer: str | None = None) -> list[dict[str, str]]:
    """For a language model's template, which knows nothing of pictures."""
    return list(map(_text_message, turns_of(parts, answer)))


def _text_message(turn: UserTurn | Message) -> dict[str, str]:
    if isinstance(turn, Message):
        return {"role": turn.role, "content": turn.text}
    lines = [part if isinstance(part, str) else IMAGE_TOKEN for part in turn.parts]
    return {"role": "user", "content": "\n".join(lines)}


class Processor(ABC):
    """Called as transformers' processors are, with a text that has its start tokens already."""

    image_token = IMAGE_TOKEN

    def __init__(self, tokenizer: Any, image_processor: Any) -> None:
        self.tokenizer, self.image_processor = tokenizer, image_processor

    @abstractmethod
    def pictures(
        self, images: list[list[Image.Image]], **options: Any
    ) -> tuple[dict[str, Tensor], list[str]]:
        """The model's inputs for each conversation's images, and the text that stands for each image."""

    def __call__(
        self,
        text: list[str],
        images: list[list[Image.Image]] | None,
        return_tensors: str | None = None,
        padding: bool = False,
        padding_side: str = "right",
        add_special_tokens: bool = False,
        **options: Any,
    ) -> BatchFeature:
        inputs, expansions = self.pictures(images, **options) if images else ({}, [])
        remaining = iter(expansions)
        expanded = [
            first + "".join(next(remaining) + piece for piece in rest)
            for first, *rest in (one.split(IMAGE_TOKEN) for one in text)
        ]
        tokens = self.tokenizer(
            expanded,
            padding=padding,
            padding_side=padding_side,
            add_special_tokens=add_special_tokens,
            return_token_type_ids=False,
        )
        return BatchFeature({**tokens, **inputs}, return_tensors)


class LlavaLike(Family):
    has_fast_path = True
    # From the checkpoint's names to LLaVA's. transformers turns them back when it saves.
    renamed: ClassVar[dict[str, str]]
    tokenizer_files: ClassVar[tuple[str, ...]]

    @classmethod
    def from_pretrained(cls, source: Source, **options: Any) -> tuple[Any, dict[str, Any]]:
        return super().from_pretrained(source, key_mapping=cls.renamed, **options)

    @classmethod
    def export(cls, source: Source, model: Any, processor: Any, folder: Path) -> None:
        """In the authors' layout."""
        model.save_pretrained(folder)
        for name in ("config.json", *cls.tokenizer_files):
            (folder / name).write_bytes(source.file(name).read_bytes())
