"""Gemma 4, on the plain path: its layers have inputs of their own and share keys, and its logits are capped."""

from typing import Any

import torch
from torch import nn

from vsx_ray.models.families.base import Family
from vsx_ray.models.precision import widen


class Gemma4(Family):
    closing_token = "<image|>"
    # The larger models open a reply with an empty thought, which their template leaves out before an answer.
    answers_follow_opening = True

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        # Pixels are cast to this matrix's type, which would round them where the rest computes in fp32.
        if model.dtype == torch.float32:
            widen(model.model.vision_tower.patch_embedder.input_proj.parameters())

    def projector(self) -> list[nn.Module]:
        # What remains beside the tower would include the audio encoder.
        return list(self.model.model.embed_vision.modules())
