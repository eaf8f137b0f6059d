"""InternVL, in its `-hf` checkpoints."""

from collections.abc import Hashable
from typing import Any

from transformers import AutoImageProcessor

from vsx_ray.models.families.base import Family
from vsx_ray.models.source import Source

# In the config.json of an exported InternVL2. A saved processor does not say that it resized with Pillow.
IMAGE_BACKEND = "vsx_image_backend"


class InternVL(Family):
    has_fast_path = True
    closing_token = "</img>"
    encodes_in_batches = True

    @classmethod
    def load_processor(cls, source: Source) -> Any:
        processor = super().load_processor(source)
        if backend := source.config.get(IMAGE_BACKEND):
            processor.image_processor = AutoImageProcessor.from_pretrained(
                **source.pretrained, backend=backend
            )
        return processor

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        # The processor tiles by default, whatever its image processor was saved with.
        return self._patches(width, height, {"crop_to_patches": True} | options)
