"""The config.json of an original InternVL checkpoint, in the terms of transformers' InternVL. Loads no torch."""

from dataclasses import replace
from typing import Any

from vsx_ray.models.architecture import Architecture

INTERNLM2, QWEN2 = "InternLM2ForCausalLM", "Qwen2ForCausalLM"
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


def architecture(config: dict[str, Any], attention_factor: int = 1) -> Architecture:
    # The authors untie the embeddings, whatever `llm_config` says.
    return replace(Architecture.of(config, attention_factor=attention_factor), tied=False)


def language_model(original: dict[str, Any]) -> str:
    return original["llm_config"]["architectures"][0]


def tile_side(original: dict[str, Any]) -> int:
    return original.get("force_image_size") or original["vision_config"]["image_size"]


def tile_tokens(original: dict[str, Any]) -> int:
    patches = tile_side(original) // original["vision_config"]["patch_size"]
    return int((patches * original.get("downsample_ratio", 0.5)) ** 2)


def native_config(original: dict[str, Any], image_token: int, stop_tokens: list[int]) -> dict[str, Any]:
    """What config.json leaves out has the value that the authors' classes give it."""
    return {
        "vision_config": _vision(original["vision_config"]),
        "text_config": _text(original) | {"eos_token_id": stop_tokens},
        "image_token_id": image_token,
        "image_seq_length": tile_tokens(original),
        "downsample_ratio": original.get("downsample_ratio", 0.5),
        "vision_feature_layer": original.get("select_layer", -1),
        "tie_word_embeddings": False,
    }


def _vision(vision: dict[str, Any]) -> dict[str, Any]:
    return {key: vision[key] for key in (*_SIZES, "image_size", "patch_size")} | {
        "attention_bias": vision.get("qkv_bias", False),
        "use_qk_norm": vision.get("qk_normalization", True),
        "norm_type": vision.get("norm_type", "rms_norm"),
        "layer_norm_eps": vision.get("layer_norm_eps", 1e-6),
        "hidden_act": vision.get("hidden_act", "gelu"),
    }


def _text(original: dict[str, Any]) -> dict[str, Any]:
    text = original["llm_config"]
    scaling = text.get("rope_scaling") or {"type": "default"}
    rope = {"rope_type": scaling["type"], "rope_theta": float(text.get("rope_theta", 10000))}
    shared = {key: text[key] for key in (*_SIZES, "vocab_size", "max_position_embeddings")} | {
        "num_key_value_heads": text.get("num_key_value_heads") or text["num_attention_heads"],
        "hidden_act": text.get("hidden_act", "silu"),
        "rms_norm_eps": text.get("rms_norm_eps", 1e-6),
        "rope_parameters": rope | {key: value for key, value in scaling.items() if key != "type"},
        "tie_word_embeddings": False,
    }
    if language_model(original) == QWEN2:
        return shared | {"model_type": "qwen2"}
    return shared | {"model_type": "llama", "attention_bias": text.get("bias", True)}
