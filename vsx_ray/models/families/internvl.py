"""InternVL, in its `-hf` checkpoints."""

from collections.abc import Hashable
from typing import Any

from vsx_ray.models.families.base import Family


class InternVL(Family):
    has_fast_path = True

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        # The processor tiles by default, whatever its image processor was saved with.
        return self._patches(width, height, {"crop_to_patches": True} | options)
