"""Which tokens see which, in the forms that attention kernels take."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from vsx_ray.models.footprint import TILE
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints

Bools = NDArray[np.bool_]
# Fused kernels want aligned rows, and CPU kernels are built anew for each shape.
_ALIGNMENT = 32


def ancestors(ends: Ints) -> Bools:
    """Whether each node of a trie (a row) sees each other (a column)."""
    nodes = np.arange(len(ends))
    return (nodes <= nodes[:, None]) & (nodes[:, None] < ends)


def within_pictures(is_picture: Bools) -> Bools:
    """Whether two nodes belong to one picture. A picture's nodes are consecutive, and text follows them."""
    run = np.cumsum(~is_picture)
    return (run == run[:, None]) & is_picture & is_picture[:, None]


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive mask means the same to eager attention as to SDPA; a boolean one does not."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


def ancestor_blocks(ends: Tensor) -> BlockMask:
    padded = nn.functional.pad(ends, (0, -len(ends) % TILE))

    def sees(batch: Tensor, head: Tensor, node: Tensor, other: Tensor) -> Tensor:
        return (other <= node) & (node < padded[other])

    return create_block_mask(sees, None, None, len(ends), len(ends), ends.device, TILE)


@dataclass(frozen=True)
class Tiles:
    """Runs of queries, each with only the keys that one of them sees."""

    # By tile and slot.
    keys: Tensor
    # By tile, query and slot.
    mask: Tensor

    @classmethod
    def of(cls, visible: Bools, like: Tensor) -> "Tiles":
        queries, keys = visible.shape
        # In decoding, one query stands for a whole prompt, and its neighbours see other keys.
        height = min(max(TILE * queries // keys, 1), queries)
        tiled = np.pad(visible, ((0, -queries % height), (0, 0)), "edge").reshape(-1, height, keys)
        seen = [np.flatnonzero(columns) for columns in tiled.max(axis=1)]
        width = max(map(len, seen))
        width += -width % _ALIGNMENT
        chosen, mask = np.zeros((len(seen), width), np.int64), np.zeros((len(seen), height, width), bool)
        for index, columns in enumerate(seen):
            chosen[index, : len(columns)] = columns
            mask[index, :, : len(columns)] = tiled[index][:, columns]
        return cls(to_device(chosen, like.device), additive(to_device(mask, like.device), like.dtype))
