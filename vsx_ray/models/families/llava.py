"""LLaVA-1.5."""

from collections.abc import Hashable
from typing import Any

from vsx_ray.models.families.base import Family


class Llava(Family):
    has_fast_path = True
    encodes_in_batches = True

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return None  # every picture is cropped to one square
