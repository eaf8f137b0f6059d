"""A PEFT LoRA folder, whoever wrote it: its files, its settings and the hash of both. Loads no torch."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, FiniteFloat, PositiveInt, ValidationError

from vsx_ray.errors import MissingInput, VsxError, explain, some
from vsx_ray.identity import files_key
from vsx_ray.models.file_hashes import file_hashes
from vsx_ray.storage import Location

CONFIG, WEIGHTS, PICKLED_WEIGHTS = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"

# The settings that loading follows.
_FOLLOWED = {
    "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "lora_bias", "bias",
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save",
    "ensure_weight_tying", "init_lora_weights", "alora_invocation_tokens", "task_type", "peft_type",
}  # fmt: skip
# Those that cannot change a trained adapter's replies. Any other that is set is refused.
_WITHOUT_EFFECT = {
    "base_model_name_or_path", "revision", "auto_mapping", "peft_version", "inference_mode", "lora_dropout",
    "fan_in_fan_out", "megatron_core", "qalora_group_size", "runtime_config", "velora_config", "eva_config",
    "corda_config", "astra_config", "lora_ga_config", "loftq_config",
}  # fmt: skip
_INITS_THAT_LEAVE_THE_BASE = (True, False, "gaussian", "eva", "orthogonal", "mica")
# These take their first update out of the base's weights, in a way that can be worked out again.
_INITS_THAT_SPLIT_THE_BASE = ("pissa", "olora")
CONVERSION = (
    "Save it as a plain LoRA adapter: `path_initial_model_for_weight_conversion` in PEFT's save_pretrained, "
    "or `pissa_convert: true` in LLaMA-Factory."
)


class _TypedSettings(BaseModel, strict=True):
    """PEFT checks no types: it takes the text "false" for true, and scales by an alpha that is NaN."""

    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    rank_pattern: dict[str, PositiveInt] | None = None
    alpha_pattern: dict[str, FiniteFloat] | None = None
    use_rslora: bool | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None


@dataclass(frozen=True, eq=False)
class AdapterFolder:
    location: Location
    config: dict[str, Any]
    weights: Location

    @classmethod
    def read(cls, location: Location) -> AdapterFolder:
        """Refuses what is no LoRA adapter, or would not reply here as it did where it was trained."""
        if not location.exists():
            raise MissingInput(
                f"{location} is not an adapter: there is no such folder. Download one that is on the "
                "Hugging Face hub first, with `hf download NAME --local-dir FOLDER`."
            )
        if location.name in (CONFIG, WEIGHTS, PICKLED_WEIGHTS):
            raise VsxError(f"{location} is one file of an adapter. Name its folder, {location.parent}.")
        if not (location / CONFIG).exists():
            raise VsxError(
                f"{location} is not an adapter: it has no {CONFIG}. Name a folder that PEFT saved, or one "
                "that a sweep's cells.csv lists."
            )
        try:
            config = json.loads((location / CONFIG).read())
        except ValueError as error:
            raise VsxError(f"{location / CONFIG} is not JSON: {error}") from None
        if not isinstance(config, dict):
            raise VsxError(f"{location / CONFIG} does not hold an adapter's settings.")
        _refuse_unsupported(location, config)
        # In PEFT's own order.
        for name in (WEIGHTS, PICKLED_WEIGHTS):
            if (location / name).exists():
                return cls(location, config, location / name)
        raise VsxError(f"The adapter {location} has neither {WEIGHTS} nor {PICKLED_WEIGHTS}.")

    @property
    def base(self) -> str | None:
        """The model that it was made for, as its trainer named it."""
        return self.config.get("base_model_name_or_path") or None

    @property
    def followed(self) -> dict[str, Any]:
        """The arguments of `LoraConfig` that decide its replies."""
        return {key: value for key, value in self.config.items() if key in _FOLLOWED and value is not None}

    @property
    def base_split(self) -> str | None:
        """The name of its initialisation, if it was trained on what that left of the base's weights."""
        init = _initialisation(self.config)
        return init if init in _INITS_THAT_SPLIT_THE_BASE else None

    @property
    def files(self) -> dict[str, Location]:
        return {CONFIG: self.location / CONFIG, self.weights.name: self.weights}

    def key(self, cache: Location | None) -> str:
        return files_key(file_hashes(self.files, cache, "Hashing an adapter"))


def _initialisation(config: dict[str, Any]) -> Any:
    init = config.get("init_lora_weights", True)
    return init.lower() if isinstance(init, str) else init


def _refuse_unsupported(location: Location, config: dict[str, Any]) -> None:
    if (kind := config.get("peft_type")) != "LORA":
        raise VsxError(f"The adapter {location} has the peft_type {kind}. Only LoRA adapters can be used.")
    if unknown := [key for key, value in config.items() if value and key not in _FOLLOWED | _WITHOUT_EFFECT]:
        raise VsxError(
            f"The adapter {location} sets {some(unknown)}, which is not supported. Merge it into its base "
            f"with PEFT, and name the result as the model. If that is only a note, delete it from {CONFIG}."
        )
    if (init := _initialisation(config)) not in (*_INITS_THAT_LEAVE_THE_BASE, *_INITS_THAT_SPLIT_THE_BASE):
        raise VsxError(
            f"The adapter {location} has init_lora_weights: {init}, so it may have been trained on changed "
            f"base weights, which cannot be worked out again. {CONVERSION}"
        )
    try:
        _TypedSettings.model_validate(config)
    except ValidationError as error:
        raise VsxError(f"{location / CONFIG}: {' '.join(explain(error, _TypedSettings))}") from None
