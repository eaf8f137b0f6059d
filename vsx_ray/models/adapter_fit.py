"""An adapter held against a model's modules, before anything is trained. It reads none of the model's weights."""

from typing import Any

from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_folder import AdapterFolder
from vsx_ray.models.adapter_tensors import AdapterTensors
from vsx_ray.models.loading import load_processor, load_skeleton
from vsx_ray.models.source import Source


def require_fit(folder: AdapterFolder, source: Source) -> None:
    AdapterTensors.read(folder, load_skeleton(source))


def lora_settings(folder: AdapterFolder, source: Source) -> tuple[dict[str, Any], bool]:
    """The `train` settings that describe it, and whether it is plain LoRA on the language model's layers."""
    model = load_skeleton(source)
    found, family = AdapterTensors.read(folder, model), source.family(model, load_processor(source)[0])
    config = found.config
    parts = dict.fromkeys(family.projector(), "projector") | dict.fromkeys(family.vision_tower(), "vision")
    settings = {
        "train.lora_rank": config.r,
        "train.lora_alpha": config.lora_alpha,
        "train.lora_targets": sorted(
            {parts.get(model.get_submodule(one), "language") for one in found.updates}
        ),
        "train.lora_tokens": "after_image" if config.alora_invocation_tokens else "all",
    }
    is_plain = found.updates.keys() <= family.language_layers(model).keys()
    if config.alora_invocation_tokens and config.alora_invocation_tokens != family.invocation_tokens():
        raise VsxError(
            f"Training cannot continue from {folder.location}: its alora_invocation_tokens are not those that "
            "close an image, which `lora_tokens: after_image` means."
        )
    return settings, is_plain and not (config.use_dora or found.replacements)
