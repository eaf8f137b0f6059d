"""A model's language part, run on embeddings with explicit positions and visibility."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from vsx_ray.models import attention, last_layer
from vsx_ray.models.families.base import Family
from vsx_ray.models.recomputing import also_when_recomputed
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints, Trie
from vsx_ray.models.visibility import (
    Block,
    Tiles,
    additive,
    ancestor_blocks,
    ancestors,
    dense,
    within_pictures,
)


@dataclass(frozen=True)
class DecoderPass:
    """All that the decoder takes for one pass. It can be run with any number of adapters."""

    arguments: dict[str, Any]
    positions: Ints
    # The tokens whose hidden states are wanted, and those that the last layer computes. None stands for all.
    wanted: Tensor | None = None
    computed: Tensor | None = None


class Decoder:
    def __init__(self, family: Family) -> None:
        self._model, self._layers = family.model, family.decoder(family.model)
        self._family, self._device = family, family.model.device
        self.depth: int = self._layers.config.num_hidden_layers
        self._has_our_attention = self._layers.config._attn_implementation == attention.NAME

    @property
    def repetition_penalty(self) -> float:
        return self._model.generation_config.repetition_penalty or 1.0

    def tensor(self, array: Any) -> Tensor:
        return to_device(array, self._device)

    def embed(self, tokens: Ints) -> Tensor:
        return self._model.get_input_embeddings()(self.tensor(tokens))

    def logits(self, hidden: Tensor) -> Tensor:
        return self._model.get_output_embeddings()(hidden).float()

    def trie_pass(
        self, embeddings: Tensor, positions: Ints, trie: Trie, wanted: Ints, **inputs: Any
    ) -> DecoderPass:
        """Each node attends to its ancestors. `inputs` go to the model's decoder."""
        family = self._family
        is_plain_trie = not (family.window or family.two_way_pictures)
        sparse = self._has_our_attention and family.sparse_attention and is_plain_trie
        if (
            sparse
            and len(trie) >= attention.SPARSE_FROM
            and attention.sparse_works(self._device, embeddings.dtype)
        ):
            return self._pass(embeddings, positions, ancestor_blocks(self.tensor(trie.ends)), wanted, inputs)
        visible = ancestors(trie.ends)
        if family.two_way_pictures:
            visible |= within_pictures(trie)
        blocks = [Block(np.arange(len(trie)), visible)]
        return self.block_pass(embeddings, positions, blocks, positions, wanted, **inputs)

    def block_pass(
        self,
        embeddings: Tensor,
        positions: Ints,
        blocks: Sequence[Block],
        key_positions: Ints,
        wanted: Ints | None = None,
        **inputs: Any,
    ) -> DecoderPass:
        """The blocks have a row for each of `positions`, and their keys are indices of `key_positions`."""
        shape = positions.shape[-1], key_positions.shape[-1]
        mask: Any = self._mask(blocks, shape, embeddings)
        if window := self._family.window:
            own = np.split(positions, np.cumsum([len(block.visible) for block in blocks])[:-1])
            near = [
                Block(keys, visible & (key_positions[keys] > rows[:, None] - window))
                for (keys, visible), rows in zip(blocks, own, strict=True)
            ]
            mask = {"full_attention": mask, "sliding_attention": self._mask(near, shape, embeddings)}
        elif isinstance(mask, Tiles):
            # transformers passes on only a tensor. A model that lost the tiles would get NaN, and fail the probe.
            inputs["tiles"], mask = mask, embeddings.new_full((), torch.nan).expand(1, 1, *shape)
        return self._pass(embeddings, positions, mask, wanted, inputs)

    def run(self, one: DecoderPass, cache: Cache | None = None) -> Tensor:
        """The hidden states that are wanted."""
        layers = partial(self._layers, **one.arguments, cache=cache, use_cache=cache is not None)
        if one.wanted is None or one.computed is None:
            return layers().last_hidden_state[0]
        length = one.positions.shape[-1]
        with also_when_recomputed(partial(last_layer.only_for, self._layers, one.computed, length)):
            return layers().last_hidden_state[0].index_select(0, one.wanted)

    def _mask(self, blocks: Sequence[Block], shape: tuple[int, int], embeddings: Tensor) -> Tiles | Tensor:
        if self._has_our_attention:
            return Tiles.of(blocks, embeddings)
        return additive(self.tensor(dense(blocks, shape)), embeddings.dtype)[None, None]

    def _pass(
        self, embeddings: Tensor, positions: Ints, mask: Any, wanted: Ints | None, inputs: dict[str, Any]
    ) -> DecoderPass:
        arguments = inputs | {
            "inputs_embeds": embeddings[None],
            "position_ids": self.tensor(positions).unsqueeze(-2),
            "attention_mask": mask,
        }
        if wanted is None:
            return DecoderPass(arguments, positions)
        # With the first token there is always a row to compute, and Phantom's attention needs that one's query.
        return DecoderPass(arguments, positions, self.tensor(wanted), self.tensor(np.union1d(wanted, [0])))
