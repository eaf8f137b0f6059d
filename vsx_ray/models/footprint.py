"""Rough memory needs, from a model's config alone. Loads no torch."""

from typing import Any

from vsx_ray.config.train import TrainSettings
from vsx_ray.models.source import Source

PASS_TOKENS = {"cpu": 512, "cuda": 4096}
# Evaluation keeps no activations, so it can read the weights half as often.
EVALUATION_PASS_TOKENS = {device: 2 * tokens for device, tokens in PASS_TOKENS.items()}
_LIBRARIES = 1.5e9


def _stack(config: dict[str, Any]) -> tuple[int, int, int]:
    """Layers, width and feed-forward width. What a config leaves out is taken to be a 7B Llama's."""
    width = config.get("embed_dim") or config.get("hidden_size", 4096)
    inner = config.get("intermediate_size") or config.get("ffn_dim") or 3 * width
    return config.get("num_hidden_layers") or config.get("depth", 32), width, inner


def worker_bytes(source: Source, train: TrainSettings | None = None, tokens: int = 1024) -> float:
    """Weights, and with `train` the LoRA state and a pass of `tokens` with activation checkpointing."""
    text = source.config.get("text_config") or source.config
    layers, width, inner = _stack(text)
    vision_layers, vision_width, _ = _stack(source.config.get("vision_config") or {"depth": 0})
    size = 4 if source.settings.weight_dtype == "float32" else 2
    language = layers * width * (4 * width + 3 * inner)
    rest = 2 * text.get("vocab_size", 32000) * width + 12 * vision_layers * vision_width**2
    if train is None:
        return _LIBRARIES + size * (language + rest)
    base = language * (0.52 if source.settings.quantization == "nf4" else size) + size * rest
    lora = layers * train.lora_rank * (11 * width + 3 * inner)
    activations = tokens * size * (layers * width + 20 * width + 8 * inner) + 512 * 12 * text.get(
        "vocab_size", 32000
    )
    return _LIBRARIES + base + 20 * lora + activations
