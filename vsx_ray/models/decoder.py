"""A model's language part, run on embeddings with explicit positions and visibility."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from vsx_ray.models import attention
from vsx_ray.models.families.base import Family
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints, Trie
from vsx_ray.models.visibility import Bools, Tiles, additive, ancestor_blocks, ancestors, within_pictures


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

    def read_trie(
        self, embeddings: Tensor, positions: Ints, trie: Trie, cache: Cache | None = None, **inputs: Any
    ) -> Tensor:
        """Hidden states, with each node attending to its ancestors. `inputs` go to the model's decoder."""
        family = self._family
        is_plain_trie = not (family.window or family.two_way_pictures)
        sparse = self._has_our_attention and family.sparse_attention and is_plain_trie
        if (
            sparse
            and len(trie) >= attention.SPARSE_FROM
            and attention.sparse_works(self._device, embeddings.dtype)
        ):
            return self._run(embeddings, positions, cache, ancestor_blocks(self.tensor(trie.ends)), **inputs)
        visible = ancestors(trie.ends)
        if family.two_way_pictures:
            visible |= within_pictures(trie.tokens < 0)
        return self.read(embeddings, positions, visible, positions, cache, **inputs)

    def read(
        self,
        embeddings: Tensor,
        positions: Ints,
        visible: Bools,
        key_positions: Ints,
        cache: Cache | None,
        **inputs: Any,
    ) -> Tensor:
        """`visible` has a row for each of `positions` and a column for each of `key_positions`."""
        mask: Any = self._mask(visible, embeddings)
        if window := self._family.window:
            near = visible & (key_positions > positions[:, None] - window)
            mask = {"full_attention": mask, "sliding_attention": self._mask(near, embeddings)}
        elif isinstance(mask, Tiles):
            # transformers passes on only a tensor. A model that lost the tiles would get NaN, and fail the probe.
            inputs["tiles"], mask = mask, embeddings.new_full((), torch.nan).expand(1, 1, *visible.shape)
        return self._run(embeddings, positions, cache, mask, **inputs)

    def _mask(self, visible: Bools, embeddings: Tensor) -> Tiles | Tensor:
        if self._has_our_attention:
            return Tiles.of(visible, embeddings)
        return additive(self.tensor(visible), embeddings.dtype)[None, None]

    def _run(
        self, embeddings: Tensor, positions: Ints, cache: Cache | None, mask: Any, **inputs: Any
    ) -> Tensor:
        output = self._layers(
            inputs_embeds=embeddings[None],
            position_ids=self.tensor(positions).unsqueeze(-2),
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
            **inputs,
        )
        return output.last_hidden_state[0]
