"""Attention for where the default is slow: block-sparse for long tries on a GPU, and unfused on some CPUs."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "vsx"
# From about here, most of a dense mask's work is on pairs of tokens that cannot see each other.
SPARSE_FROM = 2048
_BLOCK = 128
# Beyond this many scores in a head, holding them all costs more than it saves.
_MOST_SCORES = 1100**2


def install(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(NAME, attention)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if isinstance(attention_mask, BlockMask):
        return sparse_attention(query, key, value, attention_mask, options.get("scaling")), None
    kernel = matmul_attention if query.is_cpu and _fused_kernel_is_slow() else sdpa_attention_forward
    return kernel(module, query, key, value, attention_mask, **options)


def ancestors(ends: Tensor) -> Tensor:
    """Whether each node of a trie (a row) sees each other (a column)."""
    nodes = torch.arange(len(ends), device=ends.device)
    return (nodes <= nodes[:, None]) & (nodes[:, None] < ends)


def ancestor_blocks(ends: Tensor) -> BlockMask:
    padded = nn.functional.pad(ends, (0, -len(ends) % _BLOCK))

    def sees(batch: Tensor, head: Tensor, node: Tensor, other: Tensor) -> Tensor:
        return (other <= node) & (node < padded[other])

    return create_block_mask(sees, None, None, len(ends), len(ends), ends.device, _BLOCK)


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
    ends = torch.tensor([300] * 100 + [170] * 70 + [300] * 130, device=device)
    random = torch.Generator(device).manual_seed(0)
    inputs = [
        torch.randn(1, heads, 300, 64, generator=random, device=device, dtype=dtype).requires_grad_()
        for heads in (4, 2, 2)
    ]
    query, key, value = inputs
    try:
        with torch.enable_grad():
            sparse = sparse_attention(query, key, value, ancestor_blocks(ends), None).transpose(1, 2)
            dense = nn.functional.scaled_dot_product_attention(
                query, key, value, ancestors(ends), enable_gqa=True
            )
            found, expected = (
                [one, *torch.autograd.grad(one.square().sum(), inputs)] for one in (sparse, dense)
            )
        gap = max(
            float((one - other).norm() / other.norm()) for one, other in zip(found, expected, strict=True)
        )
    except Exception:  # whatever Triton or a missing compiler raises
        logging.getLogger(__name__).exception("FlexAttention does not run here, so masks stay dense")
        return False
    return gap < (1e-4 if dtype == torch.float32 else 3e-2)


@cache
def _fused_kernel_is_slow() -> bool:
    """Without AMX, torch's fused CPU attention leaves the bf16 units idle; two matrix products are twice as fast."""
    units = torch.cpu.get_capabilities()
    return bool(units.get("avx512_bf16") and not units.get("amx_bf16"))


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
