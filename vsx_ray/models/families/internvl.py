"""InternVL, in its `-hf` checkpoints."""

from vsx_ray.models.families.base import Family


class InternVL(Family):
    model_types = ("internvl",)
