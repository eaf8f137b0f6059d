"""BLIP-2 with OPT. It has no chat template, and its one picture always comes first."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vsx_ray.data.record import Message, Part, Picture
from vsx_ray.errors import VsxError
from vsx_ray.models.families.base import Family
from vsx_ray.models.trie import Ints
from vsx_ray.models.turns import split_system, turns_of


class Blip2(Family):
    has_fast_path = True

    @classmethod
    def decoder(cls, model: Any) -> Any:
        return model.language_model.get_decoder()

    def render(self, parts: Sequence[Part], answer: str | None) -> str:
        if sum(isinstance(part, Picture) for part in parts) != 1:
            raise VsxError("BLIP-2 takes exactly one picture per question.")
        system, rest = split_system(parts)
        dialogue = " ".join(
            turn.text
            if isinstance(turn, Message)
            else f"Question: {' '.join(part for part in turn.parts if isinstance(part, str))} Answer:"
            for turn in turns_of(rest, answer)
        )
        return f"{system}\n{dialogue}" if system else dialogue

    def invocation_tokens(self) -> list[int] | None:
        return (
            None  # OPT's feed-forward layers take a batch as one list of tokens, on which PEFT's offsets fail
        )

    def arrange(self, images: list[list[Any]]) -> list[Any]:
        return [image for (image,) in images]

    @property
    def placeholder(self) -> str:
        return ""

    def expand(self, tokens: Ints, pictures: Sequence[Ints]) -> Ints:
        return np.concatenate([*pictures, tokens])

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return None  # every picture becomes as many queries
