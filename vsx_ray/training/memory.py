"""Activation checkpointing, used only where memory needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil
import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


def activations_fit(model: Any, tokens: int, trainable: int) -> bool:
    """A cautious estimate for a pass of this many tokens, beside gradients and Adam's moments."""
    text = model.config.get_text_config()
    width = getattr(text, "intermediate_size", 4 * text.hidden_size)
    per_token = text.num_hidden_layers * (20 * text.hidden_size + 4 * width) * model.dtype.itemsize
    if model.device.type == "cuda":
        spare = torch.cuda.memory_reserved(model.device) - torch.cuda.memory_allocated(model.device)
        free = torch.cuda.mem_get_info(model.device)[0] + spare
    else:
        free = psutil.virtual_memory().available
    return tokens * per_token + 16 * trainable < 0.7 * free


@contextmanager
def recomputing(model: Any, enabled: bool) -> Iterator[None]:
    # transformers' own switch works only in training mode, which would turn dropout on.
    layers = [
        module for module in model.modules() if enabled and isinstance(module, GradientCheckpointingLayer)
    ]
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
