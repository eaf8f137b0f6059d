"""One small file for each model family."""

from vsx_ray.models.families.base import Family
from vsx_ray.models.families.blip2 import Blip2
from vsx_ray.models.families.internvl import InternVL
from vsx_ray.models.families.llava import Llava
from vsx_ray.models.families.qwen2_vl import Qwen2VL
from vsx_ray.models.families.smolvlm import SmolVLM

FAMILIES = (Blip2, InternVL, Llava, Qwen2VL, SmolVLM)


def family_of(model_type: str) -> type[Family]:
    return next((family for family in FAMILIES if model_type in family.model_types), Family)
