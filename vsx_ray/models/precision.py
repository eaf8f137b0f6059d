"""The type that a model computes in, and fp32 arithmetic on bf16 weights where bf16 is slow."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from vsx_ray.config.model import ModelSettings


def compute_dtype(settings: ModelSettings, device: torch.device, together: bool = False) -> torch.dtype:
    """With `together`, every worker of the process group calls this, and all get the same answer."""
    if settings.dtype != "auto":
        return getattr(torch, settings.dtype)
    fast = torch.tensor(int(bf16_is_fast(device)))
    if together:
        fast = fast.to(device)
        dist.all_reduce(fast, dist.ReduceOp.MIN)
    return torch.bfloat16 if fast else torch.float32


def bf16_is_fast(device: torch.device) -> bool:
    """Whether torch multiplies bf16 matrices with the processor's own bf16 instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    # oneDNN also "supports" bf16 by emulating it, slower than fp32. One product tells the two apart without
    # a clock: bf16 instructions read a subnormal number as zero, and an emulation keeps it.
    subnormal, large = (torch.full((64, 64), 2.0**power).bfloat16() for power in (-130, 100))
    return not nn.functional.linear(subnormal, large).any()


def arithmetic(device: torch.device, dtype: torch.dtype) -> str:
    """What decides how results are rounded, such as "NVIDIA L40S, bfloat16"."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"{name}, {str(dtype).removeprefix('torch.')}"


def compute_in_float32(model: nn.Module, narrow_layers: Iterable[nn.Module]) -> None:
    """Makes a bf16 model compute in fp32, with the same values in its weights.

    `narrow_layers` are linear layers that keep their weights in bf16 or NF4 and widen them for each product.
    A 7B language model would otherwise take 26 GB.
    """
    narrow = set()
    for layer in narrow_layers:
        layer.forward = partial(_widening_linear, layer)
        narrow.add(layer.weight)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor not in narrow and tensor.dtype == torch.bfloat16:
            tensor.data = tensor.data.float()


def weight_values(layer: Any) -> Tensor:
    """A linear layer's matrix. NF4 is unpacked to the type that it was quantised from."""
    if state := getattr(layer.weight, "quant_state", None):
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(layer.weight.data.view(-1, 1), state)
    return layer.weight.data


def _widening_linear(layer: nn.Module, inputs: Tensor) -> Tensor:
    return _WideningProduct.apply(inputs, layer)


class _WideningProduct(torch.autograd.Function):
    """Widens a frozen weight again in the backward pass, where autograd would keep every layer's fp32 copy."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Any) -> Tensor:
        context.layer = layer
        return nn.functional.linear(inputs, weight_values(layer).float(), layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ weight_values(context.layer).float(), None
