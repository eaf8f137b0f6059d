"""The tensors of an original InternVL checkpoint, under the names of transformers' InternVL.

transformers applies this to each tensor as it is read, before it quantises it, and undoes it when it saves.
"""

from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import Chunk, ConversionOps, WeightConverter, WeightRenaming

_VISION = {
    r"^vision_model\.": "model.vision_tower.",
    "class_embedding": "cls_token",
    "position_embedding": "position_embeddings",
    "patch_embedding": "patch_embeddings.projection",
    r"encoder\.layers": "encoder.layer",
    r"attn\.proj": "attention.projection_layer",
    r"attn\.q_norm": "attention.q_norm",
    r"attn\.k_norm": "attention.k_norm",
    "ls1": "lambda_1",
    "ls2": "lambda_2",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
}
# InternLM2 is Llama under other names. Qwen2 needs only the first two.
_LANGUAGE = {
    r"^language_model\.model\.": "model.language_model.",
    r"^language_model\.lm_head": "lm_head",
    r"^language_model\.output": "lm_head",
    "tok_embeddings": "embed_tokens",
    r"attention\.wo": "self_attn.o_proj",
    r"feed_forward\.w1": "mlp.gate_proj",
    r"feed_forward\.w2": "mlp.down_proj",
    r"feed_forward\.w3": "mlp.up_proj",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
}
_PROJECTOR = {0: "layer_norm", 1: "linear_1", 3: "linear_2"}


class SplitGroups(ConversionOps):
    """InternLM2's one matrix holds, for each key head in turn, its query heads, itself and its value head."""

    def convert(
        self, input_dict: dict[str, Any], source_patterns: list[str], target_patterns: list[str], **given: Any
    ) -> dict[str, Any]:
        text = given["config"].get_text_config()
        ((fused,),) = input_dict.values()
        groups = fused.unflatten(0, (text.num_key_value_heads, -1))
        parts = groups.tensor_split([-2 * text.head_dim, -text.head_dim], dim=1)
        return {name: part.flatten(0, 1) for name, part in zip(target_patterns, parts, strict=True)}

    @property
    def reverse_op(self) -> ConversionOps:
        return JoinGroups()


class JoinGroups(ConversionOps):
    def convert(
        self, input_dict: dict[str, Any], source_patterns: list[str], target_patterns: list[str], **given: Any
    ) -> dict[str, Any]:
        groups = given["config"].get_text_config().num_key_value_heads
        parts: list[Tensor] = [input_dict[name][0].unflatten(0, (groups, -1)) for name in source_patterns]
        return {target_patterns[0]: torch.cat(parts, dim=1).flatten(0, 1)}


def conversions(projector: str, more: dict[str, str] | None = None) -> list[Any]:
    """`projector` is that module's name in the checkpoint, and `more` are further renamings."""
    names = {rf"^{projector}\.{at}": f"model.multi_modal_projector.{name}" for at, name in _PROJECTOR.items()}
    names |= _VISION | _LANGUAGE | (more or {})
    return [
        *(WeightRenaming(old, new) for old, new in names.items()),
        WeightConverter("attn.qkv", [f"attention.{one}_proj" for one in "qkv"], [Chunk()]),
        WeightConverter("attention.wqkv", [f"self_attn.{one}_proj" for one in "qkv"], [SplitGroups()]),
    ]
