"""Layers that compute what transformers' and PEFT's do, in fewer passes over memory."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VLRMSNorm
from transformers.models.qwen2_vl.modeling_qwen2_vl import Qwen2VLRMSNorm
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLTextRMSNorm

# Named one by one, since some look-alikes, such as Gemma's, add one to the weight.
_RMS_NORMS = (LlamaRMSNorm, Qwen2RMSNorm, Qwen2VLRMSNorm, Qwen2_5_VLRMSNorm, Qwen3VLTextRMSNorm)


def fuse_norms(decoder: nn.Module) -> None:
    """One GPU kernel in place of eight, which keeps no fp32 copy for the backward pass."""
    for module in decoder.modules():
        if type(module) in _RMS_NORMS:
            module.forward = partial(_rms_norm, module)


def _rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    # Autocast would widen it to fp32; the kernel sums in fp32 by itself.
    with torch.autocast(hidden.device.type, enabled=False):
        weight = norm.weight.to(hidden.dtype)
        return nn.functional.rms_norm(hidden, weight.shape, weight, norm.variance_epsilon)


def fuse_lora(layer: Any) -> None:
    """Adds the update within its matrix product, where PEFT copies, scales and adds whole outputs."""
    (name,) = layer.active_adapters
    if isinstance(layer.base_layer, nn.Linear) and not layer.lora_variant and not layer.lora_bias[name]:
        layer.forward = partial(lora, layer, name)


def lora(layer: Any, name: str, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    output = layer.base_layer(rows)
    down, up = (matrices[name].weight.to(output.dtype) for matrices in (layer.lora_A, layer.lora_B))
    narrow = nn.functional.linear(layer.lora_dropout[name](rows.to(output.dtype)), down)
    output.addmm_(narrow.to(output.dtype), up.T, alpha=layer.scaling[name])
    return output.unflatten(0, inputs.shape[:-1])
