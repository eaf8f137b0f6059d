"""Loading a model and its processor, with the language part in NF4 if asked."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import BitsAndBytesConfig

from vsx_ray.errors import VsxError, did_you_mean, some
from vsx_ray.models.families.base import Family
from vsx_ray.models.memory import is_out_of_memory
from vsx_ray.models.precision import weight_values
from vsx_ray.models.source import Source

# Shipped sweeps set these for one family, and have to run with a model of another.
_FAMILY_OPTIONS = ("max_pixels", "min_pixels", "do_image_splitting", "crop_to_patches", "max_patches")


def load_processor(source: Source) -> tuple[Any, dict[str, Any]]:
    """The processor, and the options to pass on each call."""
    options = dict(source.settings.processor)
    processor = source.family.load_processor(source)
    valid = processor.image_processor.valid_kwargs.__annotations__.keys()
    for key in options.keys() - valid:
        if key not in _FAMILY_OPTIONS:
            raise VsxError(f"{source.name} has no model.processor.{key}.{did_you_mean(key, valid)}")
        del options[key]
    # Qwen's processors take these two only as `size`, when called.
    for key, edge in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")):
        if key in options:
            sizes = {name: size for name, size in dict(processor.image_processor.size).items() if size}
            options["size"] = options.get("size", sizes) | {edge: options.pop(key)}
    if processor.tokenizer.pad_token is None:
        processor.tokenizer.pad_token = processor.tokenizer.eos_token
    # Passed on each call, since some processors' own call defaults outrank what they were loaded with.
    return processor, options


def load_skeleton(source: Source) -> Any:
    """The model's modules without any weights. Refuses what cannot be loaded."""
    if source.is_folder and not Path(source.name).is_dir():
        raise VsxError(f"The folder {source.name} is not on every node. Mount it on all, or use a hub name.")
    config = source.family.load_config(source)
    config.name_or_path = source.name
    if config.is_encoder_decoder or config.get_text_config().is_encoder_decoder:
        raise VsxError(f"{source.name} is an encoder-decoder model; only decoder-only ones are supported.")
    with torch.device("meta"):
        return source.family.from_config(source, config)


def load_weights(source: Source, device: torch.device, shardable: bool = False) -> Any:
    """The frozen model, without dropout. `shardable` stores 4-bit weights in a type that ZeRO-3 can split."""
    import_bitsandbytes()
    settings = source.settings
    skeleton = load_skeleton(source)
    dtype = getattr(torch, settings.weight_dtype)
    # Wrong shapes are refused below, with the rest.
    options: dict[str, Any] = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    if settings.quantization == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_quant_storage=dtype if shardable else torch.uint8,
            llm_int8_skip_modules=left_unquantised(source.family, skeleton),
        )
    # On a GPU, transformers would fetch unpinned kernels, chosen for inference and so free to lack gradients.
    options |= {"dtype": dtype, "device_map": {"": device}, "use_kernels": False}
    try:
        model, report = source.family.from_pretrained(
            source, config=source.family.load_config(source), **options
        )
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        smaller = "" if settings.quantization == "nf4" else "model.quantization: nf4, "
        raise VsxError(
            f"Out of memory: the weights of {source.name} do not fit on {device}. Use {smaller}a smaller "
            "model or a device with more free memory."
        ) from None
    _require_whole(source, model, report)
    _keep_nf4_trainable(model)
    return model.eval().requires_grad_(False)


def dequantise(model: nn.Module) -> None:
    """Replaces each NF4 layer by the same values in full width: more memory, and no unpacking on each pass."""
    from bitsandbytes.nn import Linear4bit

    for name in [name for name, module in model.named_modules() if isinstance(module, Linear4bit)]:
        packed: Any = model.get_submodule(name)
        layer = nn.Linear(packed.in_features, packed.out_features, bias=False, device="meta")
        layer.weight, layer.bias = nn.Parameter(weight_values(packed), requires_grad=False), packed.bias
        model.set_submodule(name, layer.eval())
    # PEFT would otherwise look for 4-bit layers to wrap.
    model.is_loaded_in_4bit = False  # type: ignore[assignment]


@torch.no_grad()
def round_to_nf4(family: type[Family], model: nn.Module) -> None:
    """Gives an unquantised model the values that it has when it is loaded in NF4."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    layer: Any
    for layer in family.language_layers(model).values():
        layer.weight.copy_(
            dequantize_4bit(*quantize_4bit(layer.weight, compress_statistics=True, quant_type="nf4"))
        )


def _require_whole(source: Source, model: Any, report: dict[str, Any]) -> None:
    """transformers only warns of these, and fills in what is missing at random."""
    excused = source.family.unused_tensors
    unused = [name for name in report["unexpected_keys"] if not any(re.search(one, name) for one in excused)]
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    # It does not compare the shapes of what it quantises.
    for name, layer in source.family.language_layers(model).items():
        state = getattr(layer.weight, "quant_state", None)
        if state and tuple(state.shape) != (layer.out_features, layer.in_features):
            misshapen.append(f"{name}.weight")
    faults = {
        "The checkpoint lacks these weights": report["missing_keys"],
        "The model has no use for these tensors": unused,
        "These have another shape than config.json gives": misshapen,
    }
    if found := [f"{fault}: {some(sorted(names))}." for fault, names in faults.items() if names]:
        raise VsxError(
            f"{source.name} does not match {type(model).__name__}, and would give wrong answers. {' '.join(found)}"
        )


def left_unquantised(family: type[Family], skeleton: Any) -> list[str]:
    language = family.language_layers(skeleton)
    return [
        name
        for name, module in skeleton.named_modules()
        if isinstance(module, nn.Linear) and name not in language
    ]


def _keep_nf4_trainable(model: nn.Module) -> None:
    # On AVX512-BF16 CPUs, one eval-mode pass repacks 4-bit weights into a form whose gradients are zero.
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]


def import_bitsandbytes() -> None:
    import vsx_ray.models.nf4  # noqa: F401
