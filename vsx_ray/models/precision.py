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


def compute_in_float32(model: Any) -> None:
    """Makes a bf16 model compute in fp32, with the same values in its weights.

    Its matrices stay in bf16 or NF4 and are widened for each product: in fp32, a 7B model takes over 30 GB.
    """
    # Inputs are cast to the type of a model's first weight. The head is too large to widen in every pass.
    wide = {next(model.parameters()), model.get_output_embeddings().weight}
    narrow = set()
    for layer in model.modules():
        if getattr(layer, "weight", None) in wide:
            continue
        if type(layer) is nn.Linear or hasattr(layer, "quant_state"):
            layer.forward = partial(_widening_linear, layer)
            narrow.add(layer.weight)
        elif type(layer) is nn.Embedding and layer is model.get_input_embeddings():
            layer.register_forward_hook(lambda _, __, rows: rows.float())
            narrow.add(layer.weight)
    widen(tensor for tensor in (*model.parameters(), *model.buffers()) if tensor not in narrow)


def widen(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype == torch.bfloat16:
            tensor.data = tensor.data.float()


def weight_values(layer: Any) -> Tensor:
    """A linear layer's matrix. NF4 is unpacked to the type that it was quantised from."""
    if state := getattr(layer.weight, "quant_state", None):
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(layer.weight.data.view(-1, 1), state)
    return layer.weight.data


def _widening_linear(layer: nn.Module, inputs: Tensor) -> Tensor:
    return _WideningProduct.apply(inputs.float(), layer)


class _WideningProduct(torch.autograd.Function):
    """Widens a frozen weight again in the backward pass, where autograd would keep every layer's fp32 copy."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Any) -> Tensor:
        context.layer = layer
        return nn.functional.linear(inputs, weight_values(layer).float(), layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ weight_values(context.layer).float(), None
