"""The keys and values that a pass leaves for later ones, as transformers' caches."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints

# The attribute of a cache in which a family keeps whatever else later tokens need of a conversation's first.
FAMILY_STATE = "family_state"


@dataclass(frozen=True)
class Past:
    """Tokens that have been read."""

    # By layer, token, head and width.
    keys: Tensor
    values: Tensor
    positions: Ints
    family_state: dict[Any, Any]

    @classmethod
    def joined(cls, parts: Sequence[Past]) -> Past:
        if len(parts) == 1:
            return parts[0]
        return cls(
            torch.cat([part.keys for part in parts], dim=1),
            torch.cat([part.values for part in parts], dim=1),
            np.concatenate([part.positions for part in parts], axis=-1),
            parts[0].family_state,
        )

    def __len__(self) -> int:
        return self.keys.shape[1]

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes

    def on_host(self) -> Past:
        return replace(self, keys=self.keys.cpu(), values=self.values.cpu())

    def on(self, device: torch.device) -> Past:
        return replace(self, keys=to_device(self.keys, device), values=to_device(self.values, device))


def _by_token(states: Tensor) -> Tensor:
    """From transformers' batch, head, token and width. A projection's output is in this order already."""
    return states[0].transpose(0, 1)


def _by_head(states: Tensor) -> Tensor:
    return states.transpose(0, 1)[None]


class Reserved(Cache):
    """Room for `room` tokens, written in place. transformers' own cache would copy them all for each new token."""

    def __init__(self, depth: int, room: int) -> None:
        super().__init__(layers=[_ReservedLayer(self, index) for index in range(depth)])
        self._room, self._stores = room, list[Tensor]()
        # How many tokens it holds, and whether those that are being read attend to them.
        self.filled, self.attended = 0, False
        self._positions: list[Ints] = []

    @property
    def positions(self) -> Ints:
        return np.concatenate(self._positions, axis=-1)

    def write(self, layer: int | slice, keys: Tensor, values: Tensor) -> list[Tensor]:
        """All that the layer then holds. The new tokens count once `advance` is called."""
        if not self._stores:
            self._stores = [
                values.new_empty(len(self.layers), self._room, *new.shape[-2:]) for new in (keys, values)
            ]
        end = self.filled + keys.shape[-3]
        for store, new in zip(self._stores, (keys, values), strict=True):
            store[layer, self.filled : end] = new
        return [store[layer, :end] for store in self._stores]

    def advance(self, positions: Ints) -> None:
        self._positions.append(positions)
        self.filled += positions.shape[-1]

    def append(self, past: Past) -> None:
        self.write(slice(None), past.keys, past.values)
        self.advance(past.positions)
        vars(self).setdefault(FAMILY_STATE, past.family_state)

    def rewind(self, filled: int) -> None:
        self._positions, self.filled = [self.positions[..., :filled]], filled

    def past(self) -> Past:
        keys, values = (store[:, : self.filled] for store in self._stores)
        return Past(keys, values, self.positions, vars(self).get(FAMILY_STATE, {}))


class _ReservedLayer(DynamicLayer):
    def __init__(self, cache: Reserved, index: int) -> None:
        super().__init__()
        # Without a cycle, the keys and values are freed as soon as the cache is dropped.
        self._cache, self._index = weakref.proxy(cache), index

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        keys, values = self._cache.write(self._index, _by_token(key_states), _by_token(value_states))
        return (_by_head(keys), _by_head(values)) if self._cache.attended else (key_states, value_states)

    def get_seq_length(self) -> int:
        return self._cache.filled if self._cache.attended else 0


class Following(Cache):
    """For a pass that attends to `past`. It keeps nothing, so a layer may run twice, and have gradients."""

    def __init__(self, past: Past) -> None:
        super().__init__(layers=[_FollowingLayer(*one) for one in zip(past.keys, past.values, strict=True)])
        vars(self)[FAMILY_STATE] = past.family_state


class _FollowingLayer(DynamicLayer):
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self._earlier = keys, values

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        keys, values = (
            _by_head(torch.cat([earlier, _by_token(new).to(earlier.dtype)]))
            for earlier, new in zip(self._earlier, (key_states, value_states), strict=True)
        )
        return keys, values

    def get_seq_length(self) -> int:
        return len(self._earlier[0])
