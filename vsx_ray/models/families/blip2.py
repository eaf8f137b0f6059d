"""BLIP-2 with OPT. It has no chat template, and its one picture always comes first."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.models.families.base import Family
from vsx_ray.models.trie import Ints


class Blip2(Family):
    has_fast_path = True

    @classmethod
    def decoder(cls, model: Any) -> Any:
        return model.language_model.get_decoder()

    def render(self, parts: Sequence[str | Picture], answer: str | None) -> str:
        texts = [part for part in parts if isinstance(part, str)]
        if len(parts) - len(texts) != 1:
            raise VsxError("BLIP-2 takes exactly one picture per question.")
        prompt = f"Question: {' '.join(texts)} Answer:"
        return prompt if answer is None else f"{prompt} {answer}"

    def arrange(self, images: list[list[Any]]) -> list[Any]:
        return [image for (image,) in images]

    @property
    def placeholder(self) -> str:
        return ""

    def expand(self, tokens: Ints, pictures: Sequence[Ints]) -> Ints:
        return np.concatenate([*pictures, tokens])

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return None  # every picture becomes as many queries
