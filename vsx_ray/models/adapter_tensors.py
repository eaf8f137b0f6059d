"""Which layer of a model each tensor of an adapter is for. It changes nothing, and needs no weights of the model."""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils.other import get_pattern_key
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from vsx_ray.errors import Problems, VsxError
from vsx_ray.models.adapter_folder import CONFIG, WEIGHTS, AdapterFolder

PREFIX = "base_model.model."
DOWN, UP = "lora_A.weight", "lora_B.weight"
_OF_LORA = re.compile(r"(.+)\.(lora_(?:[AB]\.weight|B\.bias|embedding_[AB]|magnitude_vector))")
# What PEFT's wrappers add to the name of a weight of the base.
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save)(?=\.)")
_ADAPTABLE = (nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass
class LayerUpdate:
    """One layer's LoRA tensors, by their names within the layer."""

    rank: int
    alpha: float
    tensors: dict[str, Tensor]


@dataclass
class AdapterTensors:
    """All names are the model's present ones, whichever version of transformers the adapter was saved under."""

    config: LoraConfig
    updates: dict[str, LayerUpdate] = field(default_factory=dict)
    # Weights that take the place of the base's: of `modules_to_save`, trained biases, and saved embeddings.
    replacements: dict[str, Tensor] = field(default_factory=dict)
    # The modules of `modules_to_save`. Each was trained as a copy, so it no longer shares a tied weight.
    copied: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: AdapterFolder, model: Any) -> AdapterTensors:
        """Raises VsxError unless every tensor has a place, and every place that the config names a tensor."""
        saved = _load(folder)
        problems = Problems(f"The adapter {folder.location} was not made for {model.name_or_path}:", limit=6)
        try:
            found = cls(LoraConfig(**folder.followed))
            found._place(saved, model, problems)
        except (ValueError, TypeError, AttributeError, re.error) as error:
            raise VsxError(
                f"{folder.location / CONFIG} has a setting that PEFT cannot use: {error}"
            ) from None
        problems.raise_any()
        return found

    def _place(self, saved: dict[str, Tensor], model: Any, problems: Problems) -> None:
        weights = model.state_dict(keep_vars=True)
        present_name = _renamer(model, weights)
        layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in saved.items():
            if not tensor.isfinite().all():
                problems.add(key, "holds NaN or infinity, so its training diverged")
            if match := _OF_LORA.fullmatch(key):
                layers[match[1]][match[2]] = tensor
            elif ".original_module." not in key:  # the bias of a module that a copy stands in for
                with problems.at(key):
                    old = _WRAPPER.sub("", key)
                    self._add_replacement(old, present_name(old), tensor, model)
        was_renamed = False
        for old, tensors in layers.items():
            with problems.at(old):
                name = present_name(f"{old}.weight").removesuffix(".weight")
                was_renamed |= name != old
                self.updates[name] = self._update(old, tensors, model.get_submodule(name))
        if not layers:
            problems.add("its weights file", "has no LoRA tensors")
        if not problems:
            for name in self._lacking(model, was_renamed):
                problems.add(name, f"{CONFIG} names it, but the weights file has nothing for it")

    def _add_replacement(self, old: str, name: str, tensor: Tensor, model: Any) -> None:
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        shape = _matrix_shape(module) if attribute == "weight" else getattr(module, attribute).shape
        if tensor.shape != shape:
            resized = ", as when tokens were added" if isinstance(module, nn.Embedding) else ""
            raise VsxError(f"has the shape {list(tensor.shape)} where the model's is {list(shape)}{resized}")
        self.replacements[name] = tensor
        for entry in self.config.modules_to_save or ():
            if match := re.fullmatch(rf"(?:.*\.)?{re.escape(entry)}(\..+)", old):
                self.copied += {name.removesuffix(match[1])}.difference(self.copied)

    def _update(self, old: str, tensors: dict[str, Tensor], layer: nn.Module) -> LayerUpdate:
        config = self.config
        # PEFT would drop such tensors with no error. Tying adds the head to the targets by itself.
        if self._lists_targets() and not (
            config.ensure_weight_tying or check_target_module_exists(config, old)
        ):
            raise VsxError(f"has tensors, but is not among the target_modules of {CONFIG}")
        if not isinstance(layer, _ADAPTABLE):
            raise VsxError(f"is a {type(layer).__name__} here, which LoRA cannot adapt")
        ranks, alphas = config.rank_pattern or {}, config.alpha_pattern or {}
        rank = ranks.get(get_pattern_key([*ranks], old), config.r)
        alpha = alphas.get(get_pattern_key([*alphas], old), config.lora_alpha)
        outputs, inputs = _matrix_shape(layer)[:2]
        if isinstance(layer, nn.Embedding):
            outputs, inputs = inputs, outputs
            wanted = {"lora_embedding_A": [rank, inputs], "lora_embedding_B": [outputs, rank]}
        else:
            wanted = {DOWN: [rank, inputs], UP: [outputs, rank]}
        optional = {"lora_magnitude_vector": config.use_dora, "lora_B.bias": config.lora_bias}
        if (parts := {*wanted, *filter(optional.get, optional)}) != tensors.keys():
            raise VsxError(
                f"has {', '.join(sorted(tensors))} where {CONFIG} means {', '.join(sorted(parts))}"
            )
        for part, shape in wanted.items():
            if (own := list(tensors[part].shape[:2])) != shape:
                raise VsxError(f"its {part} has the shape {own} where the model and the rank give {shape}")
        return LayerUpdate(rank, float(alpha), tensors)

    def _lists_targets(self) -> bool:
        return self.config.target_modules not in (None, "all-linear")

    def _lacking(self, model: Any, was_renamed: bool) -> Iterator[str]:
        config = self.config
        # A pattern that was written for earlier names can match further layers among the present ones.
        has_pattern = isinstance(config.target_modules, str) or config.exclude_modules
        knows_targets = self._lists_targets() and not (was_renamed and has_pattern)
        for name, module in model.named_modules():
            if any(f".{name}".endswith(f".{entry}") for entry in config.modules_to_save or ()):
                own = (f"{name}.{part}" for part, _ in module.named_parameters())
                yield from (one for one in own if one not in self.replacements)
            elif knows_targets and isinstance(module, _ADAPTABLE) and name not in self.updates:
                yield from [name] if check_target_module_exists(config, name) else []


def _load(folder: AdapterFolder) -> dict[str, Tensor]:
    file = folder.weights
    try:
        if file.name == WEIGHTS:
            saved = safetensors.torch.load(file.read())
        else:
            saved = torch.load(io.BytesIO(file.read()), map_location="cpu", weights_only=True)
    except SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError:
        raise VsxError(
            f"{file} cannot be read as tensors alone. It may be cut short, or be a Git LFS pointer."
        ) from None
    if not isinstance(saved, dict) or not all(isinstance(one, Tensor) for one in saved.values()):
        raise VsxError(f"{file} holds something other than tensors by name.")
    return {str(key).removeprefix(PREFIX): tensor for key, tensor in saved.items()}


def _renamer(model: Any, weights: dict[str, Any]) -> Callable[[str], str]:
    """From a weight's name in any version of transformers to its name now, by the rules for checkpoints."""
    rules = [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, WeightRenaming)]

    def present_name(old: str) -> str:
        name = (
            old if old in weights else rename_source_key(old, rules, [], model.base_model_prefix, weights)[0]
        )
        if name not in weights:
            raise VsxError("the model has no such layer")
        return name

    return present_name


def _matrix_shape(layer: Any) -> torch.Size:
    """A 4-bit layer's own weight is packed into one column."""
    is_linear = isinstance(layer, nn.Linear)
    return torch.Size([layer.out_features, layer.in_features]) if is_linear else layer.weight.shape
