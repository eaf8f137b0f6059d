"""A model's language part, run on embeddings with explicit positions and visibility."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from vsx_ray.models import attention
from vsx_ray.models.families.base import Family
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints, Trie
from vsx_ray.models.visibility import Bools, Tiles, additive, ancestor_blocks, ancestors


class Decoder:
    def __init__(self, family: Family) -> None:
        self._model, self._layers = family.model, family.decoder(family.model)
        self._device = family.model.device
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

    def read_trie(
        self, embeddings: Tensor, positions: Ints, trie: Trie, cache: Cache | None = None
    ) -> Tensor:
        """Hidden states, with each node attending to its ancestors."""
        sparse = self._has_our_attention and len(trie) >= attention.SPARSE_FROM
        if sparse and attention.sparse_works(self._device, embeddings.dtype):
            return self._run(embeddings, positions, cache, ancestor_blocks(self.tensor(trie.ends)))
        return self.read(embeddings, positions, ancestors(trie.ends), cache)

    def read(self, embeddings: Tensor, positions: Ints, visible: Bools, cache: Cache | None) -> Tensor:
        if not self._has_our_attention:
            return self._run(
                embeddings, positions, cache, additive(self.tensor(visible), embeddings.dtype)[None, None]
            )
        # transformers passes on only a tensor. A model that lost the tiles would get NaN, and fail the probe.
        unused = embeddings.new_full((), torch.nan).expand(1, 1, *visible.shape)
        return self._run(embeddings, positions, cache, unused, tiles=Tiles.of(visible, embeddings))

    def _run(
        self, embeddings: Tensor, positions: Ints, cache: Cache | None, mask: Any, **tiles: Tiles
    ) -> Tensor:
        output = self._layers(
            inputs_embeds=embeddings[None],
            position_ids=self.tensor(positions).unsqueeze(-2),
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
            **tiles,
        )
        return output.last_hidden_state[0]
