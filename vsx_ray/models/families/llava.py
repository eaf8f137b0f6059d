"""LLaVA-1.5."""

from vsx_ray.models.families.base import Family


class Llava(Family):
    model_types = ("llava",)
