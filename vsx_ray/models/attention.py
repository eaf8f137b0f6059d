"""Attention that skips what a trie's branches cannot see, and that is unfused where fused is slow."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from vsx_ray.models import onednn
from vsx_ray.models.footprint import SCORES_AT_ONCE
from vsx_ray.models.visibility import Tiles, ancestor_blocks, ancestors

NAME = "vsx"
# From about here, most of a dense mask's work is on pairs of tokens that cannot see each other.
SPARSE_FROM = 2048


def install(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(NAME, attention)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)


def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    tiles: Tiles | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    if isinstance(attention_mask, BlockMask):
        return sparse_attention(query, key, value, attention_mask, scale), None
    if tiles := attention_mask if isinstance(attention_mask, Tiles) else tiles:
        return tiled_attention(query, key, value, tiles, scale), None
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    unusual = options.get("dropout") or options.get("position_bias") is not None or options.get("softcap")
    # What remains for the unfused kernel is a vision tower's attention, from every patch to every other.
    if (
        attention_mask is not None
        or causal
        or unusual
        or query.shape != key.shape
        or not is_unfused(value.device, value.dtype)
    ):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if torch.is_grad_enabled() or not onednn.is_available():
        return matmul_attention(query, key, value, None, scale).transpose(1, 2).contiguous(), None
    return onednn.attention(query * scale, key, value), None


def tiled_attention(query: Tensor, key: Tensor, value: Tensor, tiles: Tiles, scale: float) -> Tensor:
    _, heads, length, width = query.shape
    shared, count = key.shape[1], len(tiles.keys)
    stacking = tiles.stacking(heads, shared)
    # Projections and caches lie by token in memory, so these transpositions copy nothing.
    rows = query[0].transpose(0, 1).reshape(-1, width)
    stacked = rows.index_select(0, stacking.queries).view(shared, count, -1, width)
    key, value = (
        one[0].transpose(0, 1).index_select(0, tiles.keys.flatten()).unflatten(0, (count, -1)).movedim(2, 0)
        for one in (key, value)
    )
    if is_unfused(value.device, value.dtype):
        output = matmul_attention(stacked, key, value, stacking.mask, scale)
    else:
        output = nn.functional.scaled_dot_product_attention(stacked, key, value, stacking.mask, scale=scale)
    return output.transpose(1, 2).flatten(0, 2).index_select(0, stacking.outputs).view(1, length, heads, -1)


def matmul_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """SDPA as two matrix products. The mask is the same for the whole batch."""
    step = max(SCORES_AT_ONCE // (query.shape[2] * key.shape[2]), 1)
    outputs = []
    for item in zip(query * scale, key, value, strict=True):
        for index, (queries, keys, values) in enumerate(zip(*(one.split(step) for one in item), strict=True)):
            scores = queries @ keys.mT
            if mask is not None:
                scores += mask[0, index * step : (index + 1) * step]
            outputs.append(scores.softmax(-1) @ values)
    return torch.cat(outputs).unflatten(0, query.shape[:2])


def is_unfused(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.bfloat16 and _fused_kernel_is_slow()


@cache
def _fused_kernel_is_slow() -> bool:
    """Without AMX, torch's fused CPU attention leaves the bf16 units idle; two matrix products are twice as fast."""
    units = torch.cpu.get_capabilities()
    return bool(units.get("avx512_bf16") and not units.get("amx_bf16"))


def sparse_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: BlockMask, scale: float | None
) -> Tensor:
    # Rotary embeddings can leave queries and keys wider than values; SDPA has autocast to even that out.
    query, key = query.to(value.dtype), key.to(value.dtype)
    output = _flex(query.is_cuda)(query, key, value, block_mask=mask, scale=scale, enable_gqa=True)
    return output.transpose(1, 2).contiguous()


@cache
def _flex(compiled: bool) -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True) if compiled else flex_attention


@cache
def sparse_works(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether FlexAttention compiles on this GPU, and gives dense attention's output and gradients."""
    if device.type != "cuda":
        return False
    ends = np.array([300] * 100 + [170] * 70 + [300] * 130)
    blocks = ancestor_blocks(torch.tensor(ends, device=device))
    visible = torch.tensor(ancestors(ends), device=device)
    random = torch.Generator(device).manual_seed(0)
    inputs = [
        torch.randn(1, heads, 300, 64, generator=random, device=device, dtype=dtype).requires_grad_()
        for heads in (4, 2, 2)
    ]
    query, key, value = inputs
    try:
        with torch.enable_grad():
            sparse = sparse_attention(query, key, value, blocks, None).transpose(1, 2)
            dense = nn.functional.scaled_dot_product_attention(query, key, value, visible, enable_gqa=True)
            found, expected = (
                [one.detach(), *torch.autograd.grad(one.square().sum(), inputs)] for one in (sparse, dense)
            )
        gap = max(
            float((one - other).norm() / other.norm()) for one, other in zip(found, expected, strict=True)
        )
    except Exception:  # whatever Triton or a missing compiler raises
        logging.getLogger(__name__).exception("FlexAttention does not run here, so masks stay dense")
        return False
    return gap < (1e-4 if dtype == torch.float32 else 3e-2)
