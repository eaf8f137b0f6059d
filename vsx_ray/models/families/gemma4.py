"""Gemma 4, on the plain path: its layers have inputs of their own and share keys, and its logits are capped."""

from torch import nn

from vsx_ray.models.families.base import Family


class Gemma4(Family):
    # The larger models open a reply with an empty thought, which their template leaves out before an answer.
    answers_follow_opening = True

    def projector(self) -> list[nn.Module]:
        # What remains beside the tower would include the audio encoder.
        return list(self.model.model.embed_vision.modules())
