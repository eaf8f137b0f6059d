"""Gemma 3. Most of its layers attend within a window, and a picture's tokens all see each other."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vsx_ray.models.families.base import Family
from vsx_ray.models.trie import Ints


class Gemma3(Family):
    has_fast_path = True
    closing_token = "<end_of_image>"
    encodes_in_batches = True
    two_way_pictures = True

    @property
    def window(self) -> int | None:
        return self.model.config.text_config.sliding_window

    def plain_reason(self, options: dict[str, Any]) -> str | None:
        if self._crops(options):
            return "pan and scan writes text of its own around some pictures"
        return super().plain_reason(options)

    def framed(self, text: str) -> str:
        # The blank lines that the processor adds make one token with any line breaks beside them.
        token = self.processor.tokenizer.image_token
        frame = self.processor.full_image_sequence.replace(token * self.processor.image_seq_length, token)
        return text.replace(self.placeholder, frame)

    def expand(self, tokens: Ints, pictures: Sequence[Ints]) -> Ints:
        unframed = [ids[np.equal(ids, self.model.config.image_token_id)] for ids in pictures]
        return super().expand(tokens, unframed)

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return (width, height) if self._crops(options) else None

    def _crops(self, options: dict[str, Any]) -> bool:
        return bool(options.get("do_pan_and_scan") or self.processor.image_processor.do_pan_and_scan)
