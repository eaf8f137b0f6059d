"""Which tokens see which, in the forms that attention kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from vsx_ray.models.footprint import TILE
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints, Trie

Bools = NDArray[np.bool_]
# Fused kernels want aligned rows, and CPU kernels are built anew for each shape.
_ALIGNMENT = 32
_HEIGHTS = np.array([1, 2, 4, 8, 16, 24, 32, 48, 64, 96, TILE])
# Gathering a tile's keys, and keeping them, costs about as much as attending to them from this many queries.
_GATHERING = 48


class Block(NamedTuple):
    """Consecutive queries that see only some of a pass's keys, such as those of one picture."""

    keys: Ints
    # By query, and by entry of `keys`.
    visible: Bools


def dense(blocks: Sequence[Block], shape: tuple[int, int]) -> Bools:
    whole, first = np.zeros(shape, dtype=bool), 0
    for keys, visible in blocks:
        whole[first : first + len(visible), keys] = visible
        first += len(visible)
    return whole


def ancestors(ends: Ints) -> Bools:
    """Whether each node of a trie (a row) sees each other (a column)."""
    nodes = np.arange(len(ends))
    return (nodes <= nodes[:, None]) & (nodes[:, None] < ends)


def within_pictures(trie: Trie) -> Bools:
    """Whether two nodes belong to one picture. A picture's nodes are consecutive, up to text or a branch's end."""
    is_picture, is_leaf = trie.tokens < 0, trie.ends == np.arange(1, len(trie) + 1)
    run = np.cumsum(~is_picture | np.roll(is_leaf, 1))
    return (run == run[:, None]) & is_picture & is_picture[:, None]


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive mask means the same to eager attention as to SDPA; a boolean one does not."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


def ancestor_blocks(ends: Tensor) -> BlockMask:
    padded = nn.functional.pad(ends, (0, -len(ends) % TILE))

    def sees(batch: Tensor, head: Tensor, node: Tensor, other: Tensor) -> Tensor:
        return (other <= node) & (node < padded[other])

    return create_block_mask(sees, None, None, len(ends), len(ends), ends.device, TILE)


class Stacking(NamedTuple):
    """Tiles in which the heads that share keys are stacked as more queries, so that no key is copied for each."""

    # By shared head, tile and stacked query: its row among those of all tokens and heads.
    queries: Tensor
    # By token and head: its row in attention's output, which is by shared head, stacked query and tile.
    outputs: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Tiles:
    """Runs of a block's queries, each with only the keys that one of them sees."""

    # By tile and slot.
    keys: Tensor
    # By tile, query and slot.
    mask: Tensor
    # How many of each tile's queries are not padding.
    filled: Ints
    _stackings: dict[tuple[int, int], Stacking] = field(default_factory=dict)

    @classmethod
    def of(cls, blocks: Sequence[Block], like: Tensor) -> Tiles:
        height, tiles = _best_height(blocks), []
        for keys, visible in blocks:
            for first in range(0, len(visible), height):
                seen = np.flatnonzero(visible[first : first + height].any(axis=0))
                tiles.append(Block(keys[seen], visible[first : first + height, seen]))
        width = max(len(tile.keys) for tile in tiles)
        width += -width % _ALIGNMENT
        chosen, mask = np.zeros((len(tiles), width), np.int64), np.zeros((len(tiles), height, width), bool)
        for index, (keys, visible) in enumerate(tiles):
            chosen[index, : len(keys)] = keys
            mask[index, : len(visible), : len(keys)] = visible
            mask[index, len(visible) :, 0] = True
        filled = np.array([len(tile.visible) for tile in tiles])
        return cls(to_device(chosen, like.device), additive(to_device(mask, like.device), like.dtype), filled)

    def stacking(self, heads: int, shared: int) -> Stacking:
        """Worked out once for all layers."""
        if (heads, shared) not in self._stackings:
            (count, height, _), group = self.mask.shape, heads // shared
            first, rows = np.cumsum(self.filled) - self.filled, np.arange(height)
            tokens = first[:, None] + np.minimum(rows, self.filled[:, None] - 1)
            queries = tokens[:, None] * heads + np.arange(heads).reshape(shared, 1, group, 1)
            tile, row = np.nonzero(rows < self.filled[:, None])
            outputs = (np.arange(heads) * height + row[:, None]) * count + tile[:, None]
            self._stackings[heads, shared] = Stacking(
                to_device(queries.flatten(), self.mask.device),
                to_device(outputs.flatten(), self.mask.device),
                self.mask.repeat(1, group, 1)[None],
            )
        return self._stackings[heads, shared]


def _best_height(blocks: Sequence[Block]) -> int:
    """A taller tile gathers shared keys less often, but has more padding, and more keys that a query cannot see."""
    rows = np.array([len(block.visible) for block in blocks])
    keys = np.array([len(block.keys) for block in blocks])
    depths = np.array([block.visible[-1].sum() for block in blocks])
    heights = _HEIGHTS[:, None]
    widths = np.minimum(depths + (keys - depths) * heights / rows, keys).max(axis=1)
    counts = np.ceil(rows / heights).sum(axis=1)
    return int(_HEIGHTS[np.argmin(counts * widths * (_HEIGHTS + _GATHERING))])
