"""An adapter's hundreds of weights as a few long parameters, since DeepSpeed spends time on each one in every step."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vsx_ray.models.path import runs

# Joining holds one such parameter twice, so they stay small beside the whole adapter.
_NUMBERS_AT_MOST = 2**24


class FlatWeights:
    """`parameter` has these weights' values in fp32. The weights themselves are views of it in `dtype`."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.weights, self._dtype = weights, dtype
        self.parameter = nn.Parameter(self.join(weights).detach().float())
        self.refresh()

    def join(self, tensors: Mapping[str, Tensor], suffix: str = "") -> Tensor:
        return torch.cat([tensors[name + suffix].flatten() for name in self.weights])

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = flat.split([weight.numel() for weight in self.weights.values()])
        return {
            name: one.view_as(weight)
            for (name, weight), one in zip(self.weights.items(), pieces, strict=True)
        }

    def refresh(self) -> None:
        """Call it whenever `parameter` has changed."""
        for name, view in self.split(self.parameter.detach().to(self._dtype)).items():
            self.weights[name].data = view


class ShardedWeight(FlatWeights):
    """A weight that ZeRO-3 gathers when its own layer is called, and that therefore stays a parameter by itself."""

    def __init__(self, name: str, weight: nn.Parameter) -> None:
        self.parameter, self._name = weight, name

    def join(self, tensors: Mapping[str, Tensor], suffix: str = "") -> Tensor:
        return tensors[self._name + suffix]

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        return {self._name: flat}

    def refresh(self) -> None:
        pass


def flatten(weights: Mapping[str, Tensor], dtype: torch.dtype) -> list[FlatWeights]:
    """`dtype` is the type that is computed in. Autocast would narrow each of LoRA's matrices to it in every pass."""
    is_plain = all(name.endswith((".lora_A.default.weight", ".lora_B.default.weight")) for name in weights)
    named = list(weights.items())
    return [
        FlatWeights(dict(named[run]), dtype if is_plain else torch.float32)
        for run in runs([weight.numel() for weight in weights.values()], _NUMBERS_AT_MOST)
    ]
