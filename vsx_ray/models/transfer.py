"""Copies to a device that do not make the host wait."""

from typing import Any

import torch
from torch import Tensor


def to_device(array: Any, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(array)
    # A copy from memory that is not pinned may first wait for all the work queued on the GPU.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
