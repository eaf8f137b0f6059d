"""A vision tower's layers as single oneDNN calls, on a CPU with bf16 instructions and without gradients.

Torch's own kernels copy a bias into the output first, and spend a third of a product's time on a tanh GELU.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionMLP
from transformers.models.siglip.modeling_siglip import SiglipMLP
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMVisionMLP

from vsx_ray.models.precision import bf16_is_fast

# Each is fc2(activation_fn(fc1(x))).
_MLPS = (Idefics3VisionMLP, SiglipMLP, SmolVLMVisionMLP)


@contextmanager
def fused(model: Any) -> Iterator[None]:
    forwards = {}
    if model.device.type == "cpu" and is_available():
        for module in model.modules():
            if _is_plain(module):
                forwards[module] = partial(_linear, module)
            elif type(module) in _MLPS and type(module.activation_fn) is GELUTanh and _is_plain(module.fc1):
                forwards[module] = partial(_mlp, module)
    for module, forward in forwards.items():
        module.forward = forward
    try:
        yield
    finally:
        for module in forwards:
            del module.forward


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """From (batch, heads, length, width), with scaled queries, to (batch, length, heads, width)."""
    # ZeRO-3 replaces nn.functional.linear with one that takes no oneDNN tensor.
    linear = torch.ops.aten.linear

    def head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        # The scores stay with oneDNN, whose softmax is the quicker.
        scores = linear(queries.to_mkldnn(), keys)
        return linear(scores.softmax(-1), values).to_dense()

    by_head = (one.flatten(0, 1).contiguous() for one in (query, key, value.mT))
    with torch.autocast("cpu", enabled=False):
        heads = list(map(head, *by_head, strict=True))
        return torch.stack(heads, dim=1).unflatten(1, query.shape[:2]).transpose(0, 1)


@cache
def is_available() -> bool:
    return bf16_is_fast(torch.device("cpu")) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and layer.weight.dtype == torch.bfloat16 and "forward" not in vars(layer)


def _linear(layer: Any, inputs: Tensor, activation: str = "none", variant: str = "") -> Tensor:
    # The operator that torch.compile would emit, without the minute that compiling takes.
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, activation, [], variant)


def _mlp(mlp: Any, hidden: Tensor) -> Tensor:
    if hidden.dtype != mlp.fc1.weight.dtype:  # The probe widens a weight only while its own layer is called.
        return type(mlp).forward(mlp, hidden)
    return mlp.fc2(_linear(mlp.fc1, hidden, "gelu", "tanh"))
