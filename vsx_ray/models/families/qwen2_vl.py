"""Qwen2-VL and Qwen2.5-VL, whose positions have three axes."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vsx_ray.models.families.base import Family
from vsx_ray.models.trie import Ints


class Qwen2VL(Family):
    has_fast_path = True
    closing_token = "<|vision_end|>"
    encodes_in_batches = True
    image_inputs = ("pixel_values", "image_grid_thw")

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        self._known_positions = lru_cache(64)(self._model_positions)

    def grid(self, inputs: dict[str, Tensor]) -> list[int]:
        return inputs["image_grid_thw"][0].tolist()

    def positions(self, tokens: Ints, grids: Sequence[list[int]]) -> Ints:
        # The model's own function is slow, and after the last picture all three axes simply count on.
        shown = np.flatnonzero(tokens == self.model.config.image_token_id)
        head = tokens[: shown[-1] + 2 if len(shown) else 1]
        known = self._known_positions(tuple(head.tolist()), tuple(map(tuple, grids)))
        return np.hstack([known, known[:, -1:] + np.arange(1, len(tokens) - len(head) + 1)])

    def _model_positions(self, tokens: tuple[int, ...], grids: tuple[tuple[int, ...], ...]) -> Ints:
        ids = torch.tensor([tokens])
        positions, _ = self.model.model.get_rope_index(
            ids,
            mm_token_type_ids=(ids == self.model.config.image_token_id).int(),
            image_grid_thw=torch.tensor(grids),
        )
        return positions[:, 0].numpy()

    def vision_tower(self) -> list[nn.Module]:
        # The merger sits inside the tower, but it is this family's projector.
        return list(self.model.model.visual.blocks.modules())

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return self._patches(width, height, options)
