"""A model's dimensions, from its config.json alone. Loads no torch."""

from dataclasses import dataclass, replace
from typing import Any, Self

# A config.json leaves out what equals its class's default. These are layers, width and feed-forward width.
_LLAMA = (32, 4096, 11008)
_CLIP = (24, 1024, 4096)


@dataclass(frozen=True)
class Stack:
    """A transformer's layers."""

    layers: int
    width: int
    inner: int
    # Whether the feed-forward part has a gate, and so three matrices.
    gated: bool
    heads: int
    key_heads: int
    head_width: int
    # How many times wider than its projections attention works, and so caches keys and values.
    attention_factor: int = 1

    @classmethod
    def of(cls, config: dict[str, Any], defaults: tuple[int, int, int], gated: bool) -> Self:
        def first(*names: str) -> Any:
            return next((config[name] for name in names if config.get(name)), None)

        width = first("embed_dim", "hidden_size") or defaults[1]
        heads = first("num_attention_heads", "num_heads") or 32
        return cls(
            layers=first("num_hidden_layers", "depth") or defaults[0],
            width=width,
            inner=first("intermediate_size", "ffn_dim") or width * config.get("mlp_ratio", 0) or defaults[2],
            gated=gated,
            heads=heads,
            key_heads=first("num_key_value_heads") or heads,
            head_width=first("head_dim") or width // heads,
        )

    @property
    def query_width(self) -> int:
        return self.heads * self.head_width * self.attention_factor

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_width * self.attention_factor

    @property
    def matrices(self) -> list[int]:
        """One layer's matrices. Each has `width` on one side, and this is its other."""
        attention = [self.heads * self.head_width, self.key_heads * self.head_width]
        return attention * 2 + [self.inner] * (3 if self.gated else 2)

    @property
    def weights(self) -> int:
        return self.layers * self.width * sum(self.matrices)

    def lora_weights(self, rank: int) -> int:
        return self.layers * rank * sum(self.width + side for side in self.matrices)


@dataclass(frozen=True)
class Architecture:
    language: Stack
    vision: Stack
    vocabulary: int
    # Whether the embeddings are also the projection to the vocabulary.
    tied: bool
    patches_per_token: int
    projector_weights: int
    # Of the vision side's weights, those outside linear layers, which are held in the type that is computed in.
    widened_weights: int = 0
    # Embeddings of the tokens for each layer, beside those for the first.
    layer_embedding_weights: int = 0

    @classmethod
    def of(
        cls,
        config: dict[str, Any],
        tower: tuple[int, int, int] = _CLIP,
        gated_tower: bool = False,
        patches_per_token: int | None = None,
        attention_factor: int = 1,
        text_defaults: dict[str, Any] | None = None,
    ) -> Self:
        """An empty config gives LLaVA-1.5-7B. The other arguments are what a family's configs leave unsaid."""
        text = (text_defaults or {}) | (config.get("text_config") or config.get("llm_config") or config)
        vision = config.get("vision_config") or {}
        is_opt = text.get("model_type") == "opt"
        merged = config.get("scale_factor") or vision.get("spatial_merge_size")
        patches = patches_per_token or round((merged or 1 / config.get("downsample_ratio", 1)) ** 2)
        language = replace(Stack.of(text, _LLAMA, gated=not is_opt), attention_factor=attention_factor)
        encoder = Stack.of(vision, tower, gated_tower)
        return cls(
            language=language,
            vision=encoder,
            vocabulary=text.get("vocab_size", 32000),
            tied=text.get("tie_word_embeddings", is_opt) and config.get("tie_word_embeddings", True),
            patches_per_token=patches,
            projector_weights=language.width * (encoder.width * patches + language.width),  # two layers
            layer_embedding_weights=language.layers
            * text.get("hidden_size_per_layer_input", 0)
            * text.get("vocab_size_per_layer_input", 0),
        )

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.language.width

    @property
    def vision_weights(self) -> int:
        return self.vision.weights + self.projector_weights
