"""A model's language part, run on embeddings with explicit positions and visibility."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from vsx_ray.models import attention
from vsx_ray.models.trie import Ints, Trie


class Decoder:
    def __init__(self, model: Any) -> None:
        # Twice, since BLIP-2's decoder is a whole language model, with its own decoder inside.
        self._model, self._layers = model, model.get_decoder().get_decoder()
        self._device = model.device

    @property
    def repetition_penalty(self) -> float:
        return self._model.generation_config.repetition_penalty or 1.0

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array).to(self._device, non_blocking=True)

    def embed(self, tokens: Ints) -> Tensor:
        return self._model.get_input_embeddings()(self.tensor(tokens))

    def logits(self, hidden: Tensor) -> Tensor:
        return self._model.get_output_embeddings()(hidden).float()

    def read_trie(
        self, embeddings: Tensor, positions: Ints, trie: Trie, cache: Cache | None = None
    ) -> Tensor:
        """Hidden states, with each node attending to its ancestors."""
        ends = self.tensor(trie.ends)
        sparse = cache is None and len(trie) >= attention.SPARSE_FROM
        sparse = sparse and self._layers.config._attn_implementation == attention.NAME
        if sparse and attention.sparse_works(self._device, embeddings.dtype):
            return self._run(embeddings, positions, attention.ancestor_blocks(ends), None)
        return self.read(embeddings, positions, attention.ancestors(ends), cache)

    def read(self, embeddings: Tensor, positions: Ints, visible: Tensor, cache: Cache | None) -> Tensor:
        # An additive mask means the same to eager attention as to SDPA; a boolean one does not.
        mask = torch.zeros(visible.shape, dtype=embeddings.dtype, device=self._device)
        mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)
        return self._run(embeddings, positions, mask[None, None], cache)

    def _run(self, embeddings: Tensor, positions: Ints, mask: Any, cache: Cache | None) -> Tensor:
        output = self._layers(
            inputs_embeds=embeddings[None],
            position_ids=self.tensor(positions).unsqueeze(-2),
            attention_mask=mask,
            cache=cache,
            use_cache=cache is not None,
        )
        return output.last_hidden_state[0]
