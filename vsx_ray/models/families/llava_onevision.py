"""LLaVA-OneVision."""

from vsx_ray.models.families.base import Family


class LlavaOnevision(Family):
    has_fast_path = True
    image_inputs = ("pixel_values", "image_sizes")
    # It tiles a picture only when a prompt has no other.
    encodes_pictures_apart = False
    # Its template has a space after "assistant" before an answer, and none before a reply.
    answers_follow_opening = True
