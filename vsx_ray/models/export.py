"""A base and its adapter as one model."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_folder import AdapterFolder
from vsx_ray.models.adapter_loading import read_adapter
from vsx_ray.models.exported_prompt import export_system_prompt
from vsx_ray.models.loading import load_processor, load_weights, round_to_nf4
from vsx_ray.models.provenance import Provenance
from vsx_ray.models.source import resolve
from vsx_ray.storage import Location


def export(adapter: Location, folder: Path, dtype: str, base: str | None = None) -> None:
    if dtype not in ("float32", "bfloat16"):
        raise VsxError(f"The dtype is float32 or bfloat16, not {dtype}.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise VsxError(f"{folder} is not empty. Name a new folder.")
    made = Provenance.read(adapter, base)
    made.require_family(adapter)
    if AdapterFolder.read(adapter).config.get("alora_invocation_tokens"):
        raise VsxError(
            f"{adapter} cannot be merged into its base. It acts only on some tokens (train.lora_tokens: "
            "after_image, or PEFT's alora_invocation_tokens), and merged weights would act on the image's too. "
            "Load it with PEFT as it is, or train with lora_tokens: all."
        )
    settings = made.model
    source = resolve(settings.model_copy(update={"quantization": "none"}))
    model = load_weights(source, torch.device("cpu"))
    if settings.quantization == "nf4":
        round_to_nf4(
            source.family, model
        )  # the adapter learnt to correct these values, not the published ones
    adapted, wanted = read_adapter(model, adapter), getattr(torch, dtype)
    _untie_if_they_differ(model)
    # The sums are in fp32, a layer at a time: a whole 7B model in fp32 takes 33 GB.
    for layer in [module for module in model.modules() if isinstance(module, LoraLayer)]:
        _merge_in_float32(layer, wanted)
    merged = adapted.unload().to(wanted)

    processor, options = load_processor(source)
    source.require_unchanged(None)
    for key, value in options.items():
        setattr(processor.image_processor, key, value)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        draft = Path(scratch, "model")
        source.family.export(source, merged, processor, draft)
        if settings.system_prompt:
            export_system_prompt(source.family(merged, processor), settings.system_prompt, draft)
        draft.replace(folder)


def _untie_if_they_differ(model: Any) -> None:
    """An update to the embeddings or to the head would otherwise be merged into both."""
    ends = [model.get_input_embeddings(), model.get_output_embeddings()]
    embeddings, head = (one.get_base_layer() if isinstance(one, LoraLayer) else one for one in ends)
    if embeddings.weight is head.weight:
        if ends == [embeddings, head]:
            return
        head.weight = torch.nn.Parameter(head.get_parameter("weight").clone(), requires_grad=False)
    for config in (model.config, model.config.get_text_config()):
        if getattr(config, "tie_word_embeddings", False):
            config.tie_word_embeddings = False


def _merge_in_float32(layer: Any, dtype: torch.dtype) -> None:
    if any(layer.lora_bias.values()) and layer.get_base_layer().bias is None:
        raise VsxError(
            "This adapter cannot be merged: it sets lora_bias for a layer that has no bias in the base."
        )
    layer.float()
    layer.merge()
    layer.to(dtype)
