"""A base and its adapter as one model."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from vsx_ray.errors import VsxError
from vsx_ray.models.adapters import read_adapter
from vsx_ray.models.loading import load_processor, load_weights, round_to_nf4
from vsx_ray.models.provenance import Provenance
from vsx_ray.models.source import resolve
from vsx_ray.storage import Location


def export(adapter: Location, folder: Path, dtype: str) -> None:
    if dtype not in ("float32", "bfloat16"):
        raise VsxError(f"The dtype is float32 or bfloat16, not {dtype}.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise VsxError(f"{folder} is not empty. Name a new folder.")
    made = Provenance.read(adapter)
    made.require_family(adapter)
    settings = made.model
    source = resolve(settings.model_copy(update={"quantization": "none"}))
    model = load_weights(source, torch.device("cpu"))
    if settings.quantization == "nf4":
        round_to_nf4(
            source.family, model
        )  # the adapter learnt to correct these values, not the published ones
    adapted, wanted = read_adapter(model, adapter), getattr(torch, dtype)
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
        draft.replace(folder)


def _merge_in_float32(layer: Any, dtype: torch.dtype) -> None:
    layer.float()
    layer.merge()
    layer.to(dtype)
