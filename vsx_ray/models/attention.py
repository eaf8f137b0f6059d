"""Attention kernels for where torch's default is slow."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "vsx_matmul"
# Beyond this many scores in a head, holding them all costs more than it saves.
_MOST_SCORES = 1100**2


def speed_up_on_cpu(model: Any) -> None:
    """Without AMX, torch's fused CPU attention leaves the bf16 units idle; two matrix products are twice as fast."""
    units = torch.cpu.get_capabilities()
    suits = model.device.type == "cpu" and units.get("avx512_bf16") and not units.get("amx_bf16")
    if suits and model.dtype == torch.bfloat16 and model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, matmul_attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation(_NAME)


def matmul_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    batch, heads, length, width = query.shape
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    implied_mask = causal if attention_mask is None else attention_mask.dtype == torch.bool
    unusual = options.get("dropout") or options.get("position_bias") is not None or options.get("softcap")
    if implied_mask or unusual or value.dtype != torch.bfloat16 or length * key.shape[2] > _MOST_SCORES:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # Heads that share keys are stacked as more queries, so that no key is copied.
    stacked = (query * (options.get("scaling") or width**-0.5)).reshape(batch, key.shape[1], -1, width)
    scores = (stacked @ key.transpose(-1, -2)).view(batch, heads, length, -1)
    if attention_mask is not None:
        scores = scores + attention_mask
    weights = scores.softmax(-1).view(batch, key.shape[1], -1, key.shape[2])
    return (weights @ value).view(batch, heads, length, -1).transpose(1, 2).contiguous(), None
