"""Phantom's attention (Lee et al., 2024), which works at twice the width of its heads.

The added half of a query, key or value depends only on its own token and on the conversation's first, the root.
So it is the same in a trie as in a sequence, and it can be cached.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import (
    LlamaAttention,
    apply_rotary_pos_emb,
    eager_attention_forward,
)

from vsx_ray.models.key_values import FAMILY_STATE

_PHANTOM_SCALE = 1e-4


class FrozenLinear(nn.Module):
    """Not an `nn.Linear`, so that it is neither quantised nor adapted."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class RootAttention(nn.Module):
    """Each head of each token attends to the heads of the root."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear_q, self.linear_k = FrozenLinear(width, width), FrozenLinear(width, width)
        self.linear_v, self.linear_o = FrozenLinear(width, width), FrozenLinear(width, width)

    def forward(self, states: Tensor, root: Tensor) -> Tensor:
        """`states` and the result are [batch, heads, tokens, width], and `root` is [batch, heads, width]."""
        keys, values = gelu(self.linear_k(root)), gelu(self.linear_v(root))
        scores = gelu(self.linear_q(states.flatten(1, 2))) @ keys.mT * root.shape[-1] ** -0.5
        return _PHANTOM_SCALE * gelu(self.linear_o(scores.softmax(-1) @ values)).view(states.shape)


class PhantomAttention(LlamaAttention):
    def __init__(self, config: Any, layer_idx: int) -> None:
        super().__init__(config, layer_idx)
        self.xattn_query_phantom = RootAttention(self.head_dim)
        self.xattn_key_phantom = RootAttention(self.head_dim)
        self.xattn_value_phantom = RootAttention(self.head_dim)
        self.gating_phantom_1 = FrozenLinear(self.head_dim, 1, bias=True)
        self.gating_phantom_2 = FrozenLinear(self.head_dim, 1, bias=True)

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Any,
        root_index: Tensor,
        cache: Any = None,
        **options: Any,
    ) -> tuple[Tensor, None]:
        query, key, value = (
            layer(hidden_states).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = apply_rotary_pos_emb(query, key, *position_embeddings)
        root_query, root_key, root_value = self._roots((query, key, value), root_index, cache)
        query = torch.cat([query, self.xattn_query_phantom(query, root_query)], -1)
        key = torch.cat([key, self.xattn_key_phantom(key, root_key)], -1)
        value = torch.cat([value, value + self.xattn_value_phantom(value, root_value)], -1)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)

        attend = ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, eager_attention_forward
        )
        # The scale stays that of one half.
        output, _ = attend(self, query, key, value, attention_mask, scaling=self.scaling, **options)
        first, second = output.chunk(2, -1)
        gate = torch.sigmoid(self.gating_phantom_1(first) - self.gating_phantom_2(second))
        return self.o_proj((gate * first + (1 - gate) * second).flatten(-2)), None

    def _roots(self, states: tuple[Tensor, ...], index: Tensor, cache: Any) -> list[Tensor]:
        """The root's query, key and value. The cache keeps them for the tokens that are read later."""
        kept = {} if cache is None else vars(cache).setdefault(FAMILY_STATE, {})
        if cache is None or not cache.get_seq_length(self.layer_idx):
            rows = torch.arange(len(index), device=index.device)
            kept[self.layer_idx] = [one[rows, :, index] for one in states]
        return kept[self.layer_idx]


def install(decoder: Any) -> None:
    """Puts Phantom's attention into a Llama decoder whose weights are still to be loaded."""
    for index, layer in enumerate(decoder.layers):
        layer.self_attn = PhantomAttention(decoder.config, index)
    decoder.register_forward_pre_hook(_find_roots, with_kwargs=True)


def _find_roots(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """A row's root is its first token that is not padding. A trie has no padding, and one root."""
    mask, embeddings = options.get("attention_mask"), options["inputs_embeds"]
    if torch.is_tensor(mask) and mask.ndim == 2:
        index = mask.int().argmax(-1)
    else:
        index = embeddings.new_zeros(len(embeddings), dtype=torch.int64)
    return arguments, options | {"root_index": index}
