"""Qwen2-VL and Qwen2.5-VL, whose positions have three axes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vsx_ray.models.families.base import Family
from vsx_ray.models.trie import Ints


class Qwen2VL(Family):
    model_types = ("qwen2_vl", "qwen2_5_vl")
    image_inputs = ("pixel_values", "image_grid_thw")

    def grid(self, inputs: dict[str, Tensor]) -> list[int]:
        return inputs["image_grid_thw"][0].tolist()

    def positions(self, tokens: Ints, grids: Sequence[list[int]]) -> Ints:
        ids = torch.from_numpy(tokens)[None]
        positions, _ = self.model.model.get_rope_index(
            ids,
            mm_token_type_ids=(ids == self.model.config.image_token_id).int(),
            image_grid_thw=torch.tensor(grids),
        )
        return positions[:, 0].numpy()

    def vision_tower(self) -> list[nn.Module]:
        # The merger sits inside the tower, but it is this family's projector.
        return list(self.model.model.visual.blocks.modules())
