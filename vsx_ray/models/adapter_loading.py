"""Putting any stored LoRA adapter on a model, so that taking it off leaves the base exactly as it was.

PEFT's own loading overwrites the base's biases and embeddings, and for PiSSA and OLoRA all adapted weights.
Here the base's tensors are only ever set aside.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_folder import AdapterFolder
from vsx_ray.models.adapter_tensors import DOWN, PREFIX, UP, AdapterTensors, LayerUpdate
from vsx_ray.models.families.base import Family
from vsx_ray.storage import Location

# The factors of each layer's first update. They take minutes to find for a 7B model, and workers swap adapters.
_first_updates: WeakKeyDictionary[nn.Module, dict[tuple[str, int], tuple[Tensor, Tensor]]] = (
    WeakKeyDictionary()
)


@dataclass
class Replacements:
    """The weights of the base that an adapter brings its own values for."""

    # What the adapter's files must hold for them: tensors under PEFT's names, and settings.
    tensors: dict[str, Tensor] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    changed: list[nn.Module] = field(default_factory=list)
    undo: ExitStack = field(default_factory=ExitStack)


def replacements_of(adapted: Any) -> Replacements:
    return vars(adapted).get("replacements") or Replacements()


def read_adapter(model: Any, location: Location, train: TrainSettings | None = None) -> Any:
    """The PEFT wrapper around `model`. With `train`, its LoRA weights are trainable."""
    folder = AdapterFolder.read(location)
    found = AdapterTensors.read(folder, model)
    if split := folder.base_split:
        for name, update in found.updates.items():
            if isinstance(layer := model.get_submodule(name), nn.Linear):
                found.updates[name] = _on_the_whole_base(update, layer, split, found.config.use_rslora)
    state = {
        f"{PREFIX}{name}.{part}": tensor
        for name, update in found.updates.items()
        for part, tensor in update.tensors.items()
    }
    with ExitStack() as on_failure:
        replacements = _replace(model, found, on_failure)
        try:
            adapted: Any = get_peft_model(model, _plain_config(found, train))
            on_failure.callback(adapted.unload)
            loading: Any = set_peft_model_state_dict(adapted, state)
            if unused := loading.unexpected_keys:
                raise ValueError(f"PEFT has no place for {unused[0]}")
        except (ValueError, RuntimeError) as error:
            cause = str(error).splitlines()[-1].strip()
            raise VsxError(f"The adapter {location} was not made for {model.name_or_path}: {cause}") from None
        on_failure.pop_all()
    adapted.replacements = replacements
    return adapted


def remove_adapter(adapted: Any) -> None:
    adapted.unload()
    replacements_of(adapted).undo.close()


def changes_vision(family: Family, adapted: Any) -> bool:
    """Whether pictures have other features under this adapter than under the base."""
    model = family.model
    changed = [module for module in model.modules() if isinstance(module, LoraLayer)]
    language = {*family.decoder(model).modules(), *model.get_output_embeddings().modules()}
    return not language.issuperset([*changed, *replacements_of(adapted).changed])


def _plain_config(found: AdapterTensors, train: TrainSettings | None) -> LoraConfig:
    """The same adapter, with each layer named in full and nothing that would write to the base."""
    own, updates = found.config, {f"^{re.escape(name)}": one for name, one in found.updates.items()}
    return LoraConfig(
        r=own.r,
        lora_alpha=own.lora_alpha,
        target_modules=list(found.updates),
        rank_pattern={name: one.rank for name, one in updates.items() if one.rank != own.r},
        alpha_pattern={name: one.alpha for name, one in updates.items() if one.alpha != own.lora_alpha},
        use_rslora=own.use_rslora,
        use_dora=own.use_dora,
        lora_bias=own.lora_bias,
        alora_invocation_tokens=own.alora_invocation_tokens,
        task_type=own.task_type if own.alora_invocation_tokens else None,
        lora_dropout=train.lora_dropout if train else 0.0,
        inference_mode=train is None,
    )


def _on_the_whole_base(update: LayerUpdate, layer: nn.Linear, split: str, is_rslora: bool) -> LayerUpdate:
    """PiSSA and OLoRA train on W - s B0 A0. On W itself, that is an update of twice the rank: s (B A - B0 A0)."""
    known, rank = _first_updates.setdefault(layer, {}), update.rank
    if (split, rank) not in known:
        weight = layer.weight.detach().float()
        if split == "pissa":
            left, values, right = torch.linalg.svd(weight, full_matrices=False)
            up, down = left[:, :rank] * values[:rank], right[:rank]
        else:
            left, right = torch.linalg.qr(weight)
            up, down = left[:, :rank], right[:rank]
        known[split, rank] = up.to("cpu", copy=True), down.to("cpu", copy=True)
    up, down = known[split, rank]
    if split == "pissa":  # which divides the scale out, so as to take away exactly the leading components
        up = up * (rank**0.5 if is_rslora else rank) / update.alpha
    tensors = update.tensors | {
        DOWN: torch.cat([update.tensors[DOWN].float(), down]),
        UP: torch.cat([update.tensors[UP].float(), -up], dim=1),
    }
    return LayerUpdate(2 * rank, update.alpha * (2**0.5 if is_rslora else 2), tensors)


def _replace(model: Any, found: AdapterTensors, on_failure: ExitStack) -> Replacements:
    done = Replacements(settings={"modules_to_save": found.copied} if found.copied else {})
    on_failure.callback(done.undo.close)

    def swap(holder: nn.Module, attribute: str, value: Any) -> None:
        done.undo.callback(setattr, holder, attribute, getattr(holder, attribute))
        setattr(holder, attribute, value)

    # Weights first: one of them may turn a 4-bit layer into a plain one, which then gets its bias.
    for name, tensor in sorted(found.replacements.items(), key=lambda item: not item[0].endswith(".weight")):
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        old = getattr(module, attribute)
        is_packed = hasattr(old, "quant_state")
        new = tensor.to(old.device, model.dtype if is_packed else old.dtype)
        is_copy = any(name.startswith(f"{copied}.") for copied in found.copied)
        is_new = is_packed or not torch.equal(old, new)
        if is_new or is_copy:
            wrapper = ".base_layer" if owner in found.updates else ""
            done.tensors[f"{PREFIX}{owner}{wrapper}.{attribute}"] = tensor
        if not is_new:
            continue
        if isinstance(old, nn.Parameter):
            new = nn.Parameter(new, requires_grad=False)
        if is_packed:
            plain = nn.Linear(module.in_features, module.out_features, bias=False, device="meta").eval()
            plain.weight, plain.bias = new, module.bias
            parent, _, child = owner.rpartition(".")
            swap(model.get_submodule(parent), child, plain)
            done.changed.append(plain)
            continue
        for holder, held_as in [(module, attribute)] if is_copy else list(_holders(model, old)):
            swap(holder, held_as, new)
            done.changed.append(holder)
    return done


def _holders(model: nn.Module, tensor: Tensor) -> Iterator[tuple[nn.Module, str]]:
    """More than one where the head is tied to the embeddings."""
    for module in model.modules():
        own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        yield from ((module, name) for name, held in own if held is tensor)
