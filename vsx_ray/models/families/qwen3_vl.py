"""Qwen3-VL, which adds features from inside its vision tower to the outputs of its first layers."""

from typing import Any

import torch
from torch import Tensor

from vsx_ray.models.families.qwen2_vl import Qwen2VL


class Qwen3VL(Qwen2VL):
    def encode(self, inputs: dict[str, Tensor]) -> Tensor:
        """A row holds the token's embedding, and then what each of those layers adds."""
        output = self.image_features(inputs)
        return torch.cat(
            [torch.cat(one) for one in (output.pooler_output, *output.deepstack_features)], dim=1
        )

    def decoder_inputs(self, features: Tensor, is_picture: Tensor) -> tuple[Tensor, dict[str, Any]]:
        embeddings, *deeper = features.split(self.model.config.text_config.hidden_size, dim=1)
        return embeddings, {"visual_pos_masks": is_picture[None], "deepstack_visual_embeds": deeper}
