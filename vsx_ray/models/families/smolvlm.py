"""SmolVLM 1 (Idefics3) and 2."""

from vsx_ray.models.families.base import Family


class SmolVLM(Family):
    model_types = ("idefics3", "smolvlm")
    image_inputs = ("pixel_values", "pixel_attention_mask")
