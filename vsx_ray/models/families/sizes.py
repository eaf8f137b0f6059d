"""The dimensions of families whose projector is large. Loads no torch."""

from dataclasses import replace
from typing import Any

from vsx_ray.models.architecture import Architecture


def minicpm(config: dict[str, Any]) -> Architecture:
    # A view has about 32 x 32 patches, and becomes 96 tokens.
    model = Architecture.of(config, patches_per_token=11)
    width = model.language.width
    # The resampler has five square matrices, of which only one is a linear layer.
    return replace(
        model, projector_weights=width * (model.vision.width + 5 * width), widened_weights=4 * width**2
    )


def videollama2(config: dict[str, Any]) -> Architecture:
    model = Architecture.of(config)
    narrow, width = model.vision.width, model.language.width
    # A block has two pointwise convolutions and a gate through a quarter of its input. The first also widens.
    blocks = width * (5 * narrow // 2 + width) + 7 * (5 * width**2 // 2)
    convolutions = blocks + 8 * width**2
    return replace(model, projector_weights=convolutions + 2 * width**2, widened_weights=convolutions)
