"""Importing this imports bitsandbytes, with no download, and with a quicker way to quantise on a CPU."""

import logging
import sys
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

# Weights quantised at once, so that they stay in the processor's cache.
_AT_ONCE = 2**17

# On AVX512-BF16 CPUs its import downloads and loads a binary kernel, if it can import `kernels`.
with patch.object(logging.getLogger("bitsandbytes.backends.cpu.ops"), "disabled", True):
    _kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        from bitsandbytes.functional import get_4bit_type
    finally:
        del sys.modules["kernels"]
        if _kernels:
            sys.modules["kernels"] = _kernels

_usual = torch.library.get_kernel("bitsandbytes::quantize_4bit", "CPU")


def _quantise(
    keys: torch.DispatchKeySet, weights: Tensor, block: int, kind: str, storage: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The same bits as bitsandbytes gives. Its search for each weight's level is most of loading a model."""
    if kind != "nf4" or weights.numel() % block or not weights.numel():
        return _usual.call_boxed(keys, weights, block, kind, storage)
    levels = get_4bit_type("nf4", device="cpu")
    bounds = ((levels[:-1] + levels[1:]) / 2).numpy()
    packed, scales = [], []
    for part in weights.detach().reshape(-1, block).split(_AT_ONCE // block):
        part = part.float()
        scales.append(part.abs().amax(-1))
        scaled = (part * (1.0 / scales[-1].clamp(min=1e-38))[:, None]).view(-1).numpy()
        codes: Any = len(bounds) - sum((scaled <= bound).view("uint8") for bound in bounds)
        packed.append(torch.from_numpy(codes[::2] << 4 | codes[1::2]))
    return torch.cat(packed).view(storage)[:, None], torch.cat(scales)


_library = torch.library.Library("bitsandbytes", "IMPL")
_library.impl("quantize_4bit", _quantise, "CPU", with_keyset=True)
