"""LoRA adapters: making one, and storing it as a standard PEFT folder."""

import json
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from torch import Tensor, nn

from vsx_ray.config.train import LoraTarget, TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.models.activation import invocation_for
from vsx_ray.models.adapter_folder import CONFIG, WEIGHTS
from vsx_ray.models.adapter_loading import replacements_of
from vsx_ray.models.families.base import Family
from vsx_ray.models.source import Source
from vsx_ray.storage import Location


def target_layers(family: Family, targets: Sequence[LoraTarget]) -> list[str]:
    model = family.model
    names = list(family.language_layers(model)) if "language" in targets else []
    seeing = set(family.vision_tower() if "vision" in targets else ())
    seeing.update(family.projector() if "projector" in targets else ())
    names += [
        name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module in seeing
    ]
    if not names:
        raise VsxError(f"{model.name_or_path} has no linear layers in train.lora_targets: {list(targets)}.")
    return names


def new_adapter(family: Family, train: TrainSettings) -> Any:
    torch.manual_seed(train.seed)
    layers = target_layers(family, train.lora_targets)
    invocation = invocation_for(family, train)
    config = LoraConfig(
        r=train.lora_rank,
        lora_alpha=train.lora_alpha or train.lora_rank,
        lora_dropout=train.lora_dropout,
        target_modules=layers,
        alora_invocation_tokens=invocation,
        task_type="CAUSAL_LM" if invocation else None,
    )
    adapted = get_peft_model(family.model, config)
    # PEFT rounds new weights to the base's type. They start the same where that has since been widened.
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data = weight.data.to(family.model.config.dtype).float()
    return adapted


def adapter_weights(adapted: PeftModel, state: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
    return get_peft_model_state_dict(adapted, state, save_embedding_layers=False)


def write_adapter(adapted: PeftModel, state: dict[str, Tensor], source: Source, folder: Location) -> None:
    """`state` holds the whole trainable parameters, which ZeRO-3 keeps split inside the model."""
    kept = replacements_of(adapted)  # from the adapter that this one continued
    config = adapted.active_peft_config.to_dict() | {
        **kept.settings,
        "base_model_name_or_path": source.name,
        "revision": None if source.is_folder else source.revision,
        "inference_mode": True,
    }
    tensors = adapter_weights(adapted, state) | {name: one.clone() for name, one in kept.tensors.items()}
    (folder / WEIGHTS).write(safetensors.torch.save(tensors, {"format": "pt"}))
    (folder / CONFIG).write(json.dumps(config, indent=2, sort_keys=True, default=sorted).encode())
