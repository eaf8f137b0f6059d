"""SmolVLM 1 (Idefics3) and 2."""

from collections.abc import Hashable
from typing import Any

from vsx_ray.models.families.base import Family


class SmolVLM(Family):
    has_fast_path = True
    closing_token = "<fake_token_around_image>"
    encodes_in_batches = True
    image_inputs = ("pixel_values", "pixel_attention_mask")

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        # They come out transposed, and every layer's sum would then be strided: a tenth of the tower's time.
        model.model.vision_model.embeddings.register_forward_hook(lambda _, __, patches: patches.contiguous())

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return self._patches(width, height, options)
